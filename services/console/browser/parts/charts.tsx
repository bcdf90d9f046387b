import type { VNode } from 'preact';
import { useEffect, useRef } from 'preact/hooks';
import uPlot from 'uplot';
import { colourAt, rate } from '../format';
import { rateOf, type Live, type Sample } from '../history';
import { Card } from './page';

const HEIGHT = 190;
const SHORTEST_SPAN_SECONDS = 30;
const CHARTED_GROUPS = 6;
/** A canvas cannot follow the theme, so these greys suit both. */
const [LABEL_COLOUR, GRID_COLOUR] = ['#848a9c', '#848a9c26'];
const COMPACT = new Intl.NumberFormat('en', { notation: 'compact' });

interface Series {
  readonly label: string;
  readonly colour: string;
  /** Null leaves a gap. */
  readonly value: (sample: Sample) => number | null;
}

function plotOptions(series: readonly Series[], width: number): uPlot.Options {
  const axis = {
    stroke: LABEL_COLOUR,
    font: `11px ${getComputedStyle(document.body).fontFamily}`,
    ticks: { show: false },
  };
  const clock = (seconds: number): string => new Date(seconds * 1000).toLocaleTimeString('sv');
  const latest = (plot: uPlot, index: number): number | null => plot.data[index]?.at(-1) ?? null;
  return {
    width,
    height: HEIGHT,
    padding: [10, 16, 0, 0],
    cursor: { y: false, drag: { x: false } },
    scales: {
      x: { range: (_plot, first, last) => [Math.min(first, last - SHORTEST_SPAN_SECONDS), last] },
      y: { range: (_plot, _lowest, highest) => [0, Math.max(5, (highest || 0) * 1.15)] },
    },
    axes: [
      { ...axis, size: 28, space: 100, grid: { show: false }, values: (_plot, ticks) => ticks.map(clock) },
      {
        ...axis,
        size: 48,
        space: 36,
        grid: { stroke: GRID_COLOUR, width: 1 },
        values: (_plot, ticks) => ticks.map((tick) => COMPACT.format(tick)),
      },
    ],
    series: [
      {},
      ...series.map(({ label, colour }): uPlot.Series => ({
        label,
        stroke: colour,
        fill: `${colour}14`,
        width: 2,
        points: { show: false },
        value: (plot, value, index, pointedAt) => rate(pointedAt === null ? latest(plot, index) : value),
      })),
    ],
  };
}

function Chart({ history, series }: { readonly history: readonly Sample[]; readonly series: Series[] }): VNode {
  const element = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  const labels = series.map(({ label, colour }) => label + colour).join();
  useEffect(() => {
    const parent = element.current!;
    const made = new uPlot(plotOptions(series, parent.clientWidth), undefined, parent);
    const resizing = new ResizeObserver(() => made.setSize({ width: parent.clientWidth, height: HEIGHT }));
    resizing.observe(parent);
    plot.current = made;
    return () => {
      resizing.disconnect();
      made.destroy();
    };
  }, [labels]);
  useEffect(() => {
    plot.current?.setData([history.map(({ atMs }) => atMs / 1000), ...series.map(({ value }) => history.map(value))]);
  }, [labels, history]);
  return <div class="chart" ref={element} />;
}

/** Of one topic, or of all. */
export function ThroughputChart({ live, topic }: { readonly live: Live; readonly topic?: string }): VNode {
  const series: Series[] = [
    { label: 'Sent', colour: colourAt(0), value: (sample) => rateOf(sample, 'in', topic) },
    { label: 'Pulled', colour: colourAt(1), value: (sample) => rateOf(sample, 'out', topic) },
  ];
  return (
    <Card title="Throughput" note="messages a second">
      <Chart history={live.history} series={series} />
    </Card>
  );
}

/** Of those groups, the ones that have been furthest behind. */
export function LagChart({ live, groups }: { readonly live: Live; readonly groups: readonly string[] }): VNode {
  const peaks = groups.map((name) => ({
    name,
    peak: Math.max(...live.history.map(({ lags }) => lags.get(name) ?? 0)),
  }));
  const charted = peaks.toSorted((a, b) => b.peak - a.peak).slice(0, CHARTED_GROUPS);
  const series = peaks
    .filter((group) => charted.includes(group))
    .map(({ name }): Series => ({
      label: name,
      colour: colourAt(2 + live.groups.findIndex((group) => group.name === name)),
      value: ({ lags }) => lags.get(name) ?? null,
    }));
  return (
    <Card title="Lag" note="messages not yet acknowledged">
      <Chart history={live.history} series={series} />
    </Card>
  );
}
