import type { RequestList } from './requests.js';

/** The maximum number of rows that one page of a listing reads, and that one sweep deletes. */
export const PAGE_ROW_COUNT = 500;

/** What goes with the requests of a batch. */
export interface BatchSettings {
  /** Where the sender listens. */
  channel: string | undefined;
  /** How many tokens the batch must have, and how many it could use. */
  required: number;
  requested: number;
  /** When the sender will give up, on the server's clock. */
  deadline: number;
}

/**
 * Runs a batch. Its arguments are literals because only a query without parameters can set its isolation level and
 * commit in one round trip. With every `$` escaped, nothing in the JSON can end its quotes.
 */
export function buildApplyStatement(schema: string, requests: RequestList, settings: BatchSettings): string {
  const json = requests.toString().replaceAll('$', '\\u0024');
  const channel = settings.channel === undefined ? 'NULL' : `'${settings.channel}'`;
  const { required, requested, deadline } = settings;
  return `SELECT ${schema}.lock_apply_v2($$${json}$$, ${requests.length}, ${channel}, ${required}, ${requested}, ${deadline})`;
}

/** Selects `[key, held]` for the next rows from one key up to another. All keys are in hex. */
export function buildListStatement(schema: string, from: string, before: string): string {
  return `
    SELECT coalesce(json_agg(json_build_array(encode(key, 'hex'), held) ORDER BY key), '[]') FROM (
      SELECT key, EXISTS (
        SELECT FROM ${schema}.lock_claims c
        WHERE c.key = keys.key AND place IS NULL AND expires_at > statement_timestamp() OFFSET 0
      ) AS held
      FROM ${schema}.lock_claims keys WHERE key >= decode('${from}', 'hex') AND key < decode('${before}', 'hex')
      ORDER BY key LIMIT ${PAGE_ROW_COUNT}
    ) page`;
}

/**
 * Deletes expired rows, and selects `{ deleted, empty }`. It waits for no row, so it is part of no deadlock. On a bloated
 * table it gives up in half the `timeout`, which leaves the other half to the batch behind it.
 */
export function buildSweepStatement(schema: string, timeoutMs: number): string {
  return `
    SET LOCAL statement_timeout = ${Math.ceil(timeoutMs / 2)};
    WITH deleted AS (
      DELETE FROM ${schema}.lock_claims WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM ${schema}.lock_claims WHERE expires_at <= statement_timestamp()
        LIMIT ${PAGE_ROW_COUNT} FOR UPDATE SKIP LOCKED
      )) RETURNING 1
    )
    SELECT json_build_object('deleted', count(*), 'empty', NOT EXISTS (SELECT FROM ${schema}.lock_claims)) FROM deleted`;
}
