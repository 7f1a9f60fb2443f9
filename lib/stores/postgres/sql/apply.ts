/**
 * The function that runs a batch of requests.
 *
 * Its settings pin the plans to the indexes: the table is often empty when it is analysed, and full of dead rows a
 * moment later. It finds the table by its `search_path`, so no name of the user's is part of any function's body.
 */
export function buildApplyFunction(schema: string): string {
  return `
CREATE OR REPLACE FUNCTION ${schema}.lock_apply_v2(
  _groups jsonb, _count int, _channel text, _needed bigint, _wanted bigint, _deadline float8
) RETURNS json LANGUAGE plpgsql
SET search_path = ${schema}, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  outcomes jsonb[] := array_fill('true'::jsonb, ARRAY[_count]);
  uncontended int := _count;
  durable boolean := false;
  freed bytea[] := '{}';   -- keys whose holders or waiters have changed
  stalled bytea[] := '{}'; -- keys on which only waiters kept a claim out
  hints text[] := '{}';
  _now timestamptz;
  now_ms bigint;
  op record;
  acquired record;
  changed bytea;
  hint record;
  woke boolean;
  lost_channel text;
  first_token bigint := 0;
  reserved bigint := 0;
BEGIN
  -- All keys are locked first and in one order, so batches cannot deadlock. They share 1,024 locks, so that no number
  -- of batches can fill the server's lock table.
  PERFORM pg_advisory_xact_lock('lock_claims'::regclass::oid::int, stripe) FROM (
    SELECT DISTINCT hashtext(encode(decode(key, 'base64'), 'hex')) & 1023 AS stripe
    FROM jsonb_array_elements(_groups) g, jsonb_array_elements_text(g -> 'keys') key ORDER BY 1
  ) stripes;
  _now := clock_timestamp();
  now_ms := date_part('epoch', _now) * 1000;

  -- The sender has given up, and its releases may have come first. Nobody would free what this batch took.
  IF now_ms > _deadline THEN
    RETURN json_build_object('now', now_ms);
  END IF;

  -- Taking a free key, and releasing one that nobody else claims, are done as sets. The rest follows one by one.
  FOR op IN
    WITH requests AS (
      SELECT n, kind, decode(r.key, 'base64') AS key, "ownerStart" || owner_end AS owner, shared, permits, tokens, holder,
        decode(name, 'base64') AS name, ms * interval '1 ms' AS lease, "queueFor" * interval '1 ms' AS queue_for
      FROM jsonb_to_recordset(_groups) g(
        kind text, ms float8, shared boolean, permits bigint, name text, "queueFor" float8, tokens bigint, holder text,
        "ownerStart" text, positions int[], keys text[], "ownerEnds" text[]
      ), unnest(positions, keys, "ownerEnds") r(n, key, owner_end)
    ), ops AS MATERIALIZED (
      SELECT *, count(*) OVER (PARTITION BY key) = 1 AND (kind = 'acquire' OR kind = 'release' AND lease = '0')
        AND ARRAY(
          SELECT c.owner = r.owner AND c.place IS NULL AND c.expires_at > _now
          FROM lock_claims c WHERE c.key = r.key LIMIT 2
        ) = CASE kind WHEN 'release' THEN '{true}' ELSE '{}'::boolean[] END AS alone
      FROM requests r
    ), taken AS (
      INSERT INTO lock_claims (key, owner, shared, permits, expires_at, channel, lease, name, granted_at)
      SELECT key, owner, shared, permits, _now + lease, _channel, lease, name, _now
      FROM ops WHERE alone AND kind = 'acquire'
    ), released AS (
      DELETE FROM lock_claims WHERE key = ANY (ARRAY(SELECT key FROM ops WHERE alone AND kind = 'release'))
    )
    SELECT * FROM ops WHERE NOT alone ORDER BY n
  LOOP
    uncontended := uncontended - 1;
    CASE op.kind
      WHEN 'acquire' THEN
        acquired := lock_acquire_v2(
          op.key, op.owner, op.shared, op.permits, op.lease, op.name, op.queue_for, op.tokens, _channel, _now);
        outcomes[op.n] := acquired.outcome;
        IF acquired.moved THEN
          freed := freed || op.key;
        END IF;
        IF acquired.stalled THEN
          stalled := stalled || op.key;
        END IF;
      WHEN 'reassign' THEN
        outcomes[op.n] := to_jsonb(lock_reassign_v2(op.key, op.holder, op.owner, op.lease, op.name, _channel, _now));
      WHEN 'renew' THEN
        UPDATE lock_claims SET expires_at = _now + op.lease, lease = op.lease
        WHERE key = op.key AND owner = op.owner AND place IS NULL AND expires_at > _now;
        outcomes[op.n] := to_jsonb(FOUND);
      WHEN 'release' THEN
        outcomes[op.n] := to_jsonb(lock_release_v2(op.key, op.owner, op.lease, _now));
      WHEN 'force' THEN
        DELETE FROM lock_claims WHERE key = op.key AND owner = op.owner AND place IS NULL AND expires_at > _now
        RETURNING channel INTO lost_channel;
        outcomes[op.n] := to_jsonb(FOUND);
        PERFORM pg_notify(lost_channel, 'lost ' || op.owner) WHERE lost_channel <> coalesce(_channel, '');
      WHEN 'inspect' THEN
        outcomes[op.n] := lock_inspect_v2(op.key, _now);
      WHEN 'probe' THEN
        outcomes[op.n] := 'null';
        PERFORM pg_notify(_channel, 'probe') WHERE _channel IS NOT NULL;
    END CASE;
    durable := durable OR (op.kind <> 'release' AND outcomes[op.n] = 'true');
    IF op.kind IN ('release', 'force', 'reassign') THEN
      freed := freed || op.key;
    END IF;
  END LOOP;
  durable := durable OR uncontended > 0;

  -- Before the direct grants below, which come later and so need higher tokens.
  IF durable AND _needed > 0 THEN
    SELECT * INTO first_token, reserved FROM lock_reserve_tokens_v1(_needed, _wanted);
  END IF;

  IF freed || stalled <> '{}' THEN
    FOR changed IN SELECT DISTINCT unnest(freed || stalled) LOOP
      woke := false;
      FOR hint IN SELECT * FROM lock_advance_v2(changed, changed = ANY (stalled), _now) LOOP
        durable := durable OR hint.payload LIKE 'grant %';
        woke := woke OR hint.payload LIKE 'wake %';
        IF hint.recipient <> coalesce(_channel, '') THEN
          PERFORM pg_notify(hint.recipient, hint.payload);
        ELSE
          hints := hints || hint.payload;
        END IF;
      END LOOP;
      -- A release that wakes a waiter need not wait for the disk: that waiter's grant will write it out.
      durable := durable OR (NOT woke AND changed = ANY (freed));
    END LOOP;
  END IF;

  PERFORM set_config('synchronous_commit', CASE WHEN durable THEN 'on' ELSE 'off' END, true);
  RETURN json_build_object(
    'now', now_ms, 'outcomes', outcomes, 'firstToken', first_token, 'reserved', reserved, 'hints', hints);
END $$;`;
}
