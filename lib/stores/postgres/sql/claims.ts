import { buildAdmissionCondition, buildElapsedMs, KEY_CONDITION, POSITION, RESPONSE_TIMEOUT } from './fragments.js';

/** How far a refused claim looks up the queue to tell its position. Further back, all waiters are paced alike. */
const MAX_COUNTED_WAITERS = 50;

/** The functions that carry out one request. `lock_apply_v2` calls them once it has locked the key. */
export function buildClaimFunctions(schema: string): string {
  return `
-- The outcome is true for a grant, {permits} for a disagreement, or {ahead, expiresIn} for a refusal.
-- "moved" says that the queue may be able to advance, and "stalled" that only waiters kept the claim out.
CREATE OR REPLACE FUNCTION ${schema}.lock_acquire_v2(
  _key bytea, _owner text, _shared boolean, _permits bigint, _lease interval, _name bytea, _queue_for interval,
  _tokens bigint, _channel text, _now timestamptz, OUT outcome jsonb, OUT moved boolean, OUT stalled boolean
) LANGUAGE plpgsql AS $$
DECLARE
  holders record := lock_holders_v2(_key, _now);
  ahead record;
  mine bigint;
  back bigint := 9223372036854775807;
  granted boolean;
BEGIN
  SELECT ${POSITION} INTO mine FROM lock_claims WHERE key = _key AND owner = _owner AND expires_at > _now;
  granted := mine IS NOT DISTINCT FROM 0;
  moved := holders.tidied;

  IF NOT granted THEN
    SELECT count(*) AS waiters, holders.claims + count(*) AS claims, least(holders.permits, min(permits)) AS permits,
           holders.writers + count(*) FILTER (WHERE NOT shared) AS writers
    INTO ahead FROM (
      SELECT shared, permits FROM lock_claims
      WHERE ${KEY_CONDITION} AND ${POSITION} > 0 AND ${POSITION} < coalesce(mine, back) AND expires_at > _now
      ORDER BY ${POSITION} LIMIT greatest(_permits, ${MAX_COUNTED_WAITERS})
    ) front;

    IF (ahead.permits > 1) <> (_permits > 1) THEN
      outcome := jsonb_build_object('permits', ahead.permits);
      RETURN;
    END IF;
    granted := ${buildAdmissionCondition('_shared', '_permits', 'ahead')};
    IF granted AND _shared AND ahead.waiters = ${MAX_COUNTED_WAITERS} THEN
      granted := NOT EXISTS (
        SELECT FROM lock_claims
        WHERE ${KEY_CONDITION} AND ${POSITION} > 0 AND ${POSITION} < coalesce(mine, back) AND expires_at > _now AND NOT shared);
    END IF;
  END IF;

  IF granted THEN
    INSERT INTO lock_claims AS c (key, owner, shared, permits, expires_at, channel, lease, name, granted_at)
    VALUES (_key, _owner, _shared, _permits, _now + _lease, _channel, _lease, _name, _now)
    ON CONFLICT (key, owner) DO UPDATE SET place = NULL, expires_at = _now + _lease, channel = _channel, lease = _lease,
      name = _name, granted_at = coalesce(c.granted_at, _now), tokens = NULL;
    outcome := 'true';
    moved := moved OR mine > 0;
    RETURN;
  END IF;

  IF _queue_for IS NOT NULL THEN
    IF mine IS NULL THEN
      mine := 1 + coalesce((SELECT place FROM lock_claims WHERE ${KEY_CONDITION} ORDER BY ${POSITION} DESC LIMIT 1), 0);
    END IF;
    INSERT INTO lock_claims (key, owner, shared, permits, place, expires_at, channel, lease, name, tokens)
    VALUES (_key, _owner, _shared, _permits, mine, _now + _queue_for, _channel, _queue_for, _name, _tokens)
    ON CONFLICT (key, owner) DO UPDATE
    SET place = mine, expires_at = _now + _queue_for, channel = _channel, lease = _queue_for, tokens = _tokens;
  END IF;
  stalled := ${buildAdmissionCondition('_shared', '_permits', 'holders')};
  outcome := jsonb_build_object('ahead', ahead.waiters, 'expiresIn',
    ${buildElapsedMs('_now', `least(holders.first_expiry, CASE WHEN stalled THEN _now + ${RESPONSE_TIMEOUT} END)`)});
END $$;

-- Gives the lease of _holder to _owner, or renews that of _owner. Says whether either held the key.
CREATE OR REPLACE FUNCTION ${schema}.lock_reassign_v2(
  _key bytea, _holder text, _owner text, _lease interval, _name bytea, _channel text, _now timestamptz
) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  UPDATE lock_claims SET expires_at = _now + _lease, lease = _lease
  WHERE key = _key AND owner = _owner AND place IS NULL AND expires_at > _now;
  IF FOUND THEN
    RETURN true;
  END IF;
  DELETE FROM lock_claims WHERE key = _key AND owner = _owner;
  UPDATE lock_claims
  SET owner = _owner, expires_at = _now + _lease, channel = _channel, lease = _lease, name = _name, granted_at = _now
  WHERE key = _key AND owner = _holder AND place IS NULL AND expires_at > _now;
  RETURN FOUND;
END $$;

-- Takes the owner out of the queue, and ends its lease after _min_hold. Says whether it held the key.
CREATE OR REPLACE FUNCTION ${schema}.lock_release_v2(
  _key bytea, _owner text, _min_hold interval, _now timestamptz
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  held boolean;
BEGIN
  IF _min_hold > '0' THEN
    UPDATE lock_claims SET expires_at = _now + _min_hold, lease = _min_hold
    WHERE key = _key AND owner = _owner AND place IS NULL AND expires_at > _now;
    IF FOUND THEN
      RETURN true;
    END IF;
  END IF;
  DELETE FROM lock_claims WHERE key = _key AND owner = _owner RETURNING place IS NULL AND expires_at > _now INTO held;
  RETURN held IS TRUE;
END $$;

-- Gives {holders: [{owner, expiresIn, name, heldFor}], waiting}, with names in base64.
CREATE OR REPLACE FUNCTION ${schema}.lock_inspect_v2(_key bytea, _now timestamptz)
RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  RETURN (
    SELECT jsonb_build_object('waiting', count(place), 'holders', coalesce(
      jsonb_agg(jsonb_strip_nulls(jsonb_build_object(
        'owner', owner, 'expiresIn', ${buildElapsedMs('_now', 'expires_at')}, 'name', encode(name, 'base64'),
        'heldFor', ${buildElapsedMs('granted_at', 'greatest(granted_at, _now)')}
      ))) FILTER (WHERE place IS NULL),
      '[]'))
    FROM lock_claims WHERE key = _key AND expires_at > _now);
END $$;`;
}
