import type { ComponentChildren, VNode } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import { Icon } from './icon';

interface DialogProps {
  readonly title: string;
  /** A drawer comes in from the side. */
  readonly drawer?: boolean;
  readonly onClose: () => void;
  readonly children: ComponentChildren;
}

/** Open for as long as it is drawn. Escape, or a click outside it, asks to close it. */
export function Dialog({ title, drawer, onClose, children }: DialogProps): VNode {
  const element = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => element.current?.showModal(), []);
  return (
    <dialog
      ref={element}
      class={drawer ? 'drawer' : undefined}
      aria-label={title}
      onClose={onClose}
      onMouseDown={({ target }) => target === element.current && onClose()}
    >
      <div>
        <header>
          <h2>{title}</h2>
          <button class="quiet" title="Close" onClick={onClose}>
            <Icon name="close" />
          </button>
        </header>
        {children}
      </div>
    </dialog>
  );
}
