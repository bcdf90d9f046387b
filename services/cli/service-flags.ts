import { InvalidArgumentError, Option, type Command } from 'commander';
import { parseAddress, type Address } from '../runtime/address';
import { LOG_LEVELS, type LogLevel } from '../runtime/logger';
import type { ServerSecurityOptions } from '../runtime/security/server-security';
import { address } from './flag-values';

export interface ServiceFlags extends ServerSecurityOptions {
  readonly listen: Address;
  readonly http?: Address;
  readonly otlp?: string;
  readonly logLevel: LogLevel;
}

function httpUrl(text: string): string {
  if (/^https?:\/\//.test(text) && URL.canParse(text)) return text;
  throw new InvalidArgumentError('Give a URL such as http://collector:4318.');
}

/** The flags of every command that starts a server. */
export const withServiceFlags = (command: Command, defaultListen: string, logLevel: LogLevel = 'info'): Command =>
  command
    .optionsGroup('Serving:')
    .addOption(
      new Option('--listen <address>', 'HOST:PORT to serve on')
        .argParser(address)
        .default(parseAddress(defaultListen), defaultListen),
    )
    .option('--http <address>', 'HOST:PORT for /livez, /readyz and /metrics', address)
    .option('--tls-cert <path>', 'the certificate to present, in PEM')
    .option('--tls-key <path>', "the certificate's key, in PEM")
    .option('--users <path>', 'the file of users and their rights')
    .option('--insecure', 'allow serving beyond loopback without TLS and users')
    .option('--otlp <url>', 'send metrics and traces to this OTLP/HTTP collector', httpUrl)
    .addOption(new Option('--log-level <level>', 'the least that is logged').choices(LOG_LEVELS).default(logLevel))
    .optionsGroup('Options:');
