import { InvalidArgumentError, Option, type Command } from 'commander';
import { parseAddress, type Address } from '../runtime/address';
import { LOG_LEVELS, type LogLevel } from '../runtime/logger';
import type { ServerSecurityOptions } from '../runtime/security/server-security';
import { address } from './flag-values';

export interface ProcessFlags extends ServerSecurityOptions {
  readonly http?: Address;
  readonly otlp?: string;
  readonly logLevel: LogLevel;
}

export interface ServiceFlags extends ProcessFlags {
  readonly listen: Address;
}

function httpUrl(text: string): string {
  if (/^https?:\/\//.test(text) && URL.canParse(text)) return text;
  throw new InvalidArgumentError('Give a URL such as http://collector:4318.');
}

/** The flags of every command that runs until it is stopped. */
export const withProcessFlags = (command: Command, logLevel: LogLevel): Command =>
  command
    .option('--insecure', 'allow serving beyond loopback without TLS and users')
    .option('--http <address>', 'HOST:PORT for /livez, /readyz and /metrics', address)
    .option('--otlp <url>', 'send metrics and traces to this OTLP/HTTP collector', httpUrl)
    .addOption(new Option('--log-level <level>', 'the least that is logged').choices(LOG_LEVELS).default(logLevel))
    .optionsGroup('Options:');

/** The flags of every command that starts one server. */
export function withServiceFlags(command: Command, defaultListen: string): Command {
  command
    .optionsGroup('Serving:')
    .addOption(
      new Option('--listen <address>', 'HOST:PORT to serve on')
        .argParser(address)
        .default(parseAddress(defaultListen), defaultListen),
    )
    .option('--tls-cert <path>', 'the certificate to present, in PEM')
    .option('--tls-key <path>', "the certificate's key, in PEM")
    .option('--users <path>', 'the file of users and their rights');
  return withProcessFlags(command, 'info');
}
