import { unescape } from 'node:querystring';

/** What a terminal would act on or hide: controls, invisible marks, and every space or line break but the plain space. */
const INVISIBLE = /(?! )[\p{Cc}\p{Cf}\p{Z}]/gu;

/** One longer cell does not widen its whole column. */
const MAX_COLUMN_WIDTH = 60;

/** Writes invisible characters as JSON does. */
export function escapeInvisible(text: string): string {
  const escape = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return text.replace(INVISIBLE, (character) => character.split('').map(escape).join(''));
}

/** The text itself if it reads as one word, or else as a JSON string. */
export function formatCell(text: string): string {
  return /^[^\s"]+$/.test(text) && text === escapeInvisible(text) ? text : escapeInvisible(JSON.stringify(text));
}

export function formatJson(value: unknown): string {
  return JSON.stringify(value, null, 2).split('\n').map(escapeInvisible).join('\n');
}

export function formatDuration(ms: number | undefined): string {
  if (ms === undefined || !Number.isFinite(ms)) return '-';
  if (ms < 120_000) return `${(ms / 1_000).toFixed(1)}s`;
  const minutes = Math.floor(ms / 60_000);
  return minutes < 120 ? `${minutes}m` : `${Math.floor(minutes / 60)}h${minutes % 60}m`;
}

export function formatTable(rows: string[][]): string {
  const widths = rows[0].map((_title, column) =>
    rows.reduce(
      (maxWidth, { [column]: { length } }) => (length > MAX_COLUMN_WIDTH ? maxWidth : Math.max(maxWidth, length)),
      0,
    ),
  );
  const formatRow = (row: string[]): string => row.map((cell, column) => cell.padEnd(widths[column])).join('  ');
  return rows.map((row) => formatRow(row).trimEnd()).join('\n');
}

/** Hides the passwords of a URL, or of several that are joined with commas, where a driver or server repeats them. */
export function redactPasswords(text: string, urls: string): string {
  const passwords = urls
    .split(/,\s*(?=\w+:\/\/)/)
    .flatMap((url) => [/:\/\/[^:]*:(.+)@/s.exec(url)?.[1], /[?&]\w*password=([^&]+)/i.exec(url)?.[1]])
    .flatMap((password) => (password ? [password, unescape(password)] : []));
  return passwords.reduce((rest, password) => rest.replaceAll(password, '***'), text);
}
