import type { Command } from 'commander';

const OFF = /^(false|no|off|0)$/i;
const ON = /^(true|yes|on|1)$/i;

/** Lets `HOLDMQ_DATA_DIR` stand for `--data-dir`, and so on for every flag of every command. */
export function addEnvironmentTwins(command: Command, variables: NodeJS.ProcessEnv): void {
  for (const option of command.options) {
    if (option.name() === 'version') continue;
    const name = `HOLDMQ_${option.name().toUpperCase().replaceAll('-', '_')}`;
    const value = variables[name]?.trim();
    const isSwitch = !option.required && !option.optional;
    // Commander takes a switch's variable to mean "on" whatever it says, and an empty variable to be a value.
    if (value === '' || (isSwitch && value !== undefined && OFF.test(value))) continue;
    if (isSwitch && value !== undefined && !ON.test(value)) {
      command.hook('preAction', () => command.error(`error: ${name} must be true or false.`));
    }
    option.env(name);
  }
  for (const child of command.commands) addEnvironmentTwins(child, variables);
}
