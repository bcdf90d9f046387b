import { execFile } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';

const SCENARIO = join(__dirname, '../support/store/fill-volume.ts');

// It needs Linux, and user namespaces, in which anyone may mount a tmpfs.
test('on a real 32 MiB file system, a full store serves its consumers and resumes by itself', async () => {
  const volume = mkdtempSync(join(tmpdir(), 'holdmq-'));
  const script = 'mount -t tmpfs -o size=32m tmpfs "$1" && exec "$2" --import tsx "$3" "$1"';
  const running = promisify(execFile)('unshare', [
    '--map-root-user',
    '--mount',
    'sh',
    '-c',
    script,
    'sh',
    volume,
    process.execPath,
    SCENARIO,
  ]);
  const { stdout } = await running.finally(() => rmSync(volume, { recursive: true }));
  expect(JSON.parse(stdout).drained).toBeGreaterThan(20_000);
});
