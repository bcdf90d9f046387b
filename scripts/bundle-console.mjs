// Writes the console's pages, with all that they need, to where its server reads them.
import { readFileSync, writeFileSync } from 'node:fs';
import { build } from 'esbuild';

const SOURCE = 'services/console/browser';
const TARGET = 'dist/console/public';
const BUNDLED_PACKAGES = ['preact', 'uplot'];

await build({
  entryPoints: ['main.tsx', 'index.html', 'icon.svg'].map((name) => `${SOURCE}/${name}`),
  loader: { '.html': 'copy', '.svg': 'copy' },
  outdir: TARGET,
  bundle: true,
  minify: true,
  format: 'esm',
  logLevel: 'warning',
});

const licenses = BUNDLED_PACKAGES.map((name) => `${name}\n\n${readFileSync(`node_modules/${name}/LICENSE`, 'utf8')}`);
writeFileSync(`${TARGET}/licenses.txt`, licenses.join('\n\n'));
