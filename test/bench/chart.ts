// Draws results that `npm run bench -- --json` saved, as an SVG: a panel of bars for each phase of each workload.
import { readFileSync, writeFileSync } from 'node:fs';
import { program } from 'commander';
import { median, phasesOf, type Results } from './results';

type Phase = ReturnType<typeof phasesOf>[number];

const [WIDTH, MARGIN, BARS_LEFT, BARS_WIDTH] = [760, 20, 175, 495];
const [ROW_HEIGHT, BAR_HEIGHT, TITLE_HEIGHT, PANEL_GAP] = [22, 14, 26, 18];

const STYLE = `
  text { font: 13px system-ui, sans-serif; fill: #1f2328; dominant-baseline: central }
  .title { font-size: 14px; font-weight: 600 }
  .note { font-size: 12px; font-weight: 400; fill: #59636e }
  .name { text-anchor: end }
  .ours { fill: #0969da }
  .theirs { fill: #afb8c1 }
  line { stroke: #1f2328 }
`;

const escaped = (text: string) => text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);

/** The best comes first. Bars start at zero. */
function panel(workload: string, { phase, isTimed, field, unit, show, rows }: Phase, top: number) {
  const bars = rows.map(({ system, of }) => ({ system, values: of(field), middle: median(of(field)) }));
  bars.sort((a, b) => (isTimed ? a.middle - b.middle : b.middle - a.middle));
  const largest = Math.max(...bars.flatMap(({ values }) => values));
  const length = (value: number) => Math.round((value / largest) * BARS_WIDTH);
  const note = `<tspan class="note" dx="10">${unit}, ${isTimed ? 'lower' : 'higher'} is better</tspan>`;
  return [
    `<text class="title" x="${MARGIN}" y="${top + 7}">${escaped(`${workload}: ${phase}`)}${note}</text>`,
    ...bars.flatMap(({ system, values, middle }, row) => {
      const y = top + TITLE_HEIGHT + row * ROW_HEIGHT + BAR_HEIGHT / 2;
      const [least, most] = [Math.min(...values), Math.max(...values)].map((value) => BARS_LEFT + length(value));
      const box = `x="${BARS_LEFT}" y="${y - BAR_HEIGHT / 2}" width="${length(middle)}" height="${BAR_HEIGHT}"`;
      return [
        `<text class="name" x="${BARS_LEFT - 8}" y="${y}">${escaped(system)}</text>`,
        `<rect class="${system.startsWith('holdmq') ? 'ours' : 'theirs'}" ${box} rx="2"/>`,
        `<line x1="${least}" x2="${most}" y1="${y}" y2="${y}"/>`,
        `<text x="${most + 6}" y="${y}">${show(middle)}</text>`,
      ];
    }),
  ];
}

function chart({ samples, machine, runs, seconds }: Results, workloads: string[]) {
  const elements: string[] = [];
  let top = MARGIN;
  for (const workload of workloads) {
    for (const phase of phasesOf(samples[workload])) {
      elements.push(...panel(workload, phase, top));
      top += TITLE_HEIGHT + phase.rows.length * ROW_HEIGHT + PANEL_GAP;
    }
  }
  const method = `Bars are medians of ${runs} × ${seconds} s, and lines span the runs. ${machine}.`;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${top + MARGIN}" role="img">`,
    '<title>HoldMQ and other queues, measured on one machine</title>',
    `<style>${STYLE}</style>`,
    // With a background of its own, it can be read on a dark page too.
    '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
    ...elements,
    `<text class="note" x="${MARGIN}" y="${top}">${escaped(method)}</text>`,
    '</svg>\n',
  ].join('\n');
}

program
  .name('npm run bench:chart --')
  .argument('<results.json>')
  .argument('<chart.svg>')
  .argument('[workloads...]', 'which to draw (default: all in the file)')
  .action((from: string, to: string, chosen: string[]) => {
    const results: Results = JSON.parse(readFileSync(from, 'utf8'));
    const measured = Object.keys(results.samples);
    const unknown = chosen.find((workload) => !measured.includes(workload));
    if (unknown !== undefined) program.error(`${from} has no ${unknown}, only: ${measured.join(', ')}`);
    writeFileSync(to, chart(results, chosen.length > 0 ? chosen : measured));
  })
  .parse();
