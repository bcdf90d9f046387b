import { Command, type Option } from 'commander';

const OFF = /^(false|no|off|0)$/i;
const ON = /^(true|yes|on|1)$/i;

/** A command whose every flag has an environment twin: `HOLDMQ_DATA_DIR` stands for `--data-dir`. Flags win. */
export class TwinnedCommand extends Command {
  override createCommand(name?: string): Command {
    return new TwinnedCommand(name);
  }

  override addOption(option: Option): this {
    if (option.name() === 'version') return super.addOption(option);
    const name = `HOLDMQ_${option.name().toUpperCase().replaceAll('-', '_')}`;
    const value = process.env[name]?.trim();
    // Commander would take an empty variable for a value, and a switch's variable for "on" whatever it says.
    if (value === '') return super.addOption(option);
    const isSwitch = !option.required && !option.optional;
    if (!isSwitch || value === undefined || ON.test(value)) return super.addOption(option.env(name));

    if (!OFF.test(value)) this.hook('preAction', () => this.error(`error: ${name} must be true or false.`));
    if (!option.negate) this.setOptionValueWithSource(option.attributeName(), false, 'env');
    return super.addOption(option);
  }
}
