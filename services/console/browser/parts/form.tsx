import type { ComponentChildren, VNode } from 'preact';
import { useState } from 'preact/hooks';

interface FormProps {
  readonly class: string;
  /** Gets the text of each named field. */
  readonly onSubmit: (values: Partial<Record<string, string>>) => void;
  readonly children: ComponentChildren;
}

export function Form({ onSubmit, ...rest }: FormProps): VNode {
  const submit = (event: SubmitEvent): void => {
    event.preventDefault();
    const fields = (event.currentTarget as HTMLFormElement).querySelectorAll<HTMLInputElement>('[name]');
    onSubmit(Object.fromEntries([...fields].map(({ name, value }) => [name, value])));
  };
  return <form {...rest} onSubmit={submit} />;
}

export const Field = ({ label, children }: { readonly label: string; readonly children: ComponentChildren }): VNode => (
  <label class="field">
    <span>{label}</span>
    {children}
  </label>
);

interface ChoiceProps {
  readonly name: string;
  readonly among: readonly string[];
  /** At first. The page draws itself again every few seconds, and must not undo what the user has chosen since. */
  readonly chosen?: string;
  /** The label of a first choice whose value is empty. */
  readonly all?: string;
  readonly onChange?: (event: { readonly currentTarget: HTMLSelectElement }) => void;
}

export function Choice({ among, chosen, all, ...rest }: ChoiceProps): VNode {
  const [value, setValue] = useState(chosen ?? (all === undefined ? among[0] : ''));
  return (
    <select {...rest} value={value} onInput={({ currentTarget }) => setValue(currentTarget.value)}>
      {all !== undefined && <option value="">{all}</option>}
      {among.map((option) => (
        <option value={option}>{option}</option>
      ))}
    </select>
  );
}
