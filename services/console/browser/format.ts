import type { MessageJson } from '../../client/admin/stored-message';
import { formatSize } from '../../runtime/units';

/** Null is a figure that a broker has not given. */
export const number = (value: number | null): string => (value === null ? 'unknown' : value.toLocaleString('en'));

export { count } from '../../client/admin/wording';

export const rate = (perSecond: number | null): string =>
  perSecond === null ? '–' : perSecond.toLocaleString('en', { maximumFractionDigits: perSecond < 10 ? 1 : 0 });

export const lagText = ({ lag, lagIsUpperBound }: { lag: number | null; lagIsUpperBound: boolean }): string =>
  `${lagIsUpperBound && lag ? '≤ ' : ''}${number(lag)}`;

/** The sum, unless a part is unknown. */
export const total = (parts: readonly (number | null)[]): number | null =>
  parts.reduce((sum, part) => (sum === null || part === null ? null : sum + part), 0);

/** Local time, as 2026-01-31 09:00:00. */
export const time = (unixMs: number): string => new Date(unixMs).toLocaleString('sv');

/** Ids from one producer differ only at their end. */
export const shortId = (id: string): string => (id.length > 16 ? `${id.slice(0, 6)}…${id.slice(-8)}` : id);

export const bodyLine = ({ body, bodyBytes }: MessageJson): string => body ?? `binary, ${formatSize(bodyBytes)}`;

/** Colours that tell series and members apart, on a light ground and a dark one. */
const PALETTE = ['#6d6df6', '#12b394', '#f0982b', '#e8588f', '#2f9fe8', '#a468e8', '#84b320', '#e2603c'];

export const colourAt = (index: number): string => PALETTE[index % PALETTE.length]!;
