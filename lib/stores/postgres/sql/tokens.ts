/** The function that issues fencing tokens. A batch calls it once, while it has its keys locked. */
export function buildTokenFunction(schema: string): string {
  return `
-- Reserves consecutive tokens from max(last + 1, the clock in microseconds) on: all that are _needed, and as many of
-- those _wanted as stay within 1 ms of the clock. The sequence covers a clock that steps back; the clock, lost data.
CREATE OR REPLACE FUNCTION ${schema}.lock_reserve_tokens_v1(
  _needed bigint, _wanted bigint, OUT first_token bigint, OUT reserved bigint
) LANGUAGE plpgsql AS $$
DECLARE
  clock bigint;
BEGIN
  PERFORM pg_advisory_xact_lock('lock_tokens'::regclass::oid::int, 0);
  clock := date_part('epoch', clock_timestamp()) * 1000000;
  SELECT greatest(last_value + 1, clock) INTO first_token FROM lock_tokens;
  reserved := greatest(_needed, least(_wanted, clock + 1000 - first_token));
  PERFORM setval('lock_tokens', first_token + reserved - 1);
  -- Rolling this block back keeps what setval did, and frees the lock now: held to the commit, it would make the
  -- batches of all processes wait for the disk one by one.
  RAISE SQLSTATE 'NL000';
EXCEPTION WHEN SQLSTATE 'NL000' THEN
  RETURN;
END $$;`;
}
