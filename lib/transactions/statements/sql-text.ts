/** The SQL dialects whose transactions are observed. MariaDB counts as `mysql`. */
export type Dialect = 'postgres' | 'mysql';

/** The pattern of the first words of each kind of statement. */
const KIND_PATTERNS = {
  read: /select|with|table/,
  write: /insert|update|delete|replace|merge|load\s+data/,
  begin: /begin(?!\s+not\s+atomic)|start\s+transaction|xa\s+(?:start|begin)/,
  commit: /commit|end|prepare\s+transaction|xa\s+commit/,
  savepoint: /savepoint|release|rollback\s+(?:work\s+|transaction\s+)?to/,
  rollback: /rollback|abort|xa\s+rollback/,
  setting: /set|reset|discard|show|lock|use|desc|describe/,
};

/** The effect of a statement on its transaction, as far as its first words show it. */
export type StatementKind = keyof typeof KIND_PATTERNS | 'other';

const KINDS = Object.keys(KIND_PATTERNS) as StatementKind[];
const KIND_GROUPS = Object.values(KIND_PATTERNS).map(({ source }) => `(${source})\\b`);

/** Skips white space and comments. All after that is optional, so the pattern never backtracks. */
const KIND_PATTERN = new RegExp(String.raw`^(?:[\s(;]+|/\*[^]*?\*/|(?:--|#).*)*(?:${KIND_GROUPS.join('|')})?`, 'i');

/** Matches a comment, a string or a quoted identifier. One that is not terminated extends to the end of the text. */
const NON_CODE_PATTERNS: Record<Dialect, RegExp> = {
  postgres: /--.*|\/\*[^]*?(?:\*\/|$)|\be'(?:[^'\\]+|\\[^]?)*'?|'[^']*'?|"[^"]*"?|(\$(?:[a-z_]\w*)?\$)[^]*?(?:\1|$)/gi,
  mysql: /(?:--\s|#).*|\/\*[^]*?(?:\*\/|$)|'(?:[^'\\]+|\\[^]?)*'?|"(?:[^"\\]+|\\[^]?)*"?|`[^`]*`?/g,
};

/** Returns the kind of the first statement in `text`. */
export function getStatementKind(text: string): StatementKind {
  const groups = KIND_PATTERN.exec(text) as RegExpExecArray;
  for (let index = 0; index < KINDS.length; index++) if (groups[index + 1]) return KINDS[index];
  return 'other';
}

/** Returns the kinds of all statements in `text`, if it has more than one. */
export function getScriptKinds(text: string, dialect: Dialect): StatementKind[] | undefined {
  const statements = /;\s*\S/.test(text) ? removeNonCode(text, dialect).split(';') : [];
  const kinds = statements.filter((statement) => /\S/.test(statement)).map(getStatementKind);
  return kinds.length > 1 ? kinds : undefined;
}

/** True if a statement of `kind` in `text` may commit. MySQL commits implicitly before DDL and many other statements. */
export function mayCommit(kind: StatementKind, text: string, dialect: Dialect): boolean {
  if (kind === 'commit' || dialect === 'postgres') return kind === 'commit';
  return (
    kind === 'begin' || kind === 'other' || (kind === 'setting' && /\b(?:autocommit|lock|password|reset)\b/i.test(text))
  );
}

/** True if `text`, which is a read, gets its rows from the transaction's snapshot. A locking read gets the latest. */
export function isSnapshotRead(text: string, dialect: Dialect): boolean {
  const code = removeNonCode(text, dialect);
  return (
    /\b(?:from|table)\b/i.test(code) && !/\bfor\s+(?:(?:no\s+)?key\s+)?(?:update|share)\b|\bshare\s+mode\b/i.test(code)
  );
}

/** True if the statement fixes the snapshot of a `REPEATABLE READ` transaction that has none yet. */
export function takesSnapshot(text: string, kind: StatementKind, dialect: Dialect): boolean {
  if (dialect === 'postgres') return kind === 'read' || kind === 'write' || kind === 'other';
  return kind === 'read' ? isSnapshotRead(text, dialect) : kind === 'begin' && /consistent\s+snapshot/i.test(text);
}

/** Returns the first word of the isolation level that `text` sets for only the current or the next transaction. */
export function parseIsolationLevel(text: string): string | undefined {
  if (/\b(?:session|global)\s+(?:transaction|characteristics)\b/i.test(text)) return undefined;
  return /isolation\s+level\s+(\w+)/i.exec(text)?.[1];
}

function removeNonCode(text: string, dialect: Dialect): string {
  return text.replace(NON_CODE_PATTERNS[dialect], ' ');
}
