// Writes all that the build derives from the protos.
import { execFileSync } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';

const { resolve } = createRequire(import.meta.url);
const PACKAGE = 'holdmq/v1';
const GENERATED = 'services/protocol/generated';

/**
 * HoldMQ's own code sees every `Message` field as `bytes`, which is the same on the wire. Messages then pass from
 * producer to disk to consumer without being decoded and encoded again.
 */
function writeRawProtos() {
  mkdirSync(`dist/proto/${PACKAGE}`, { recursive: true });
  return readdirSync(`proto/${PACKAGE}`).map((name) => {
    const source = readFileSync(`proto/${PACKAGE}/${name}`, 'utf8');
    writeFileSync(`dist/proto/${PACKAGE}/${name}`, source.replace(/^( +(?:repeated )?)Message /gm, '$1bytes '));
    return `${PACKAGE}/${name}`;
  });
}

function writeTypes(protos) {
  const generator = resolve('@grpc/proto-loader/build/bin/proto-loader-gen-types.js');
  const options = '--longs=Number --enums=String --defaults --includeComments --grpcLib=@grpc/grpc-js'.split(' ');
  const naming = ['--outputTemplate=%s', '--inputTemplate=%sInput'];
  execFileSync(process.execPath, [generator, ...options, ...naming, '-I', 'dist/proto', '-O', GENERATED, ...protos]);
  const modules = readdirSync(`${GENERATED}/${PACKAGE}`).map((name) => name.replace(/\.ts$/, ''));
  const exports = modules.map((name) => `export type * from './${PACKAGE}/${name}';\n`);
  writeFileSync(`${GENERATED}/wire.ts`, exports.join(''));
}

rmSync(GENERATED, { recursive: true, force: true });
writeTypes(writeRawProtos());
