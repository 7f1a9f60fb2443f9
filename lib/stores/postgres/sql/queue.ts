import { buildAdmissionCondition, buildElapsedMs, KEY_CONDITION, POSITION, RESPONSE_TIMEOUT } from './fragments.js';

/** The longest time, in ms, between two requests of a waiter. */
export const MAX_HEARTBEAT_MS = 6_000;

/**
 * The number of waiters at the front of a queue that retry when the blocking lease expires. The others sleep. It is
 * more than one because the first may be dead.
 */
export const STANDBY_WAITER_COUNT = 3;

/** The functions that move a key's queue. Their work does not grow with its length. */
export function buildQueueFunctions(schema: string): string {
  return `
-- Sums up the holders of a key. "tidied" says that a lease was first deleted or shortened.
CREATE OR REPLACE FUNCTION ${schema}.lock_holders_v2(
  _key bytea, _now timestamptz,
  OUT claims bigint, OUT writers bigint, OUT permits bigint, OUT first_expiry timestamptz, OUT tidied boolean
) LANGUAGE plpgsql AS $$
DECLARE
  untidy boolean;
BEGIN
  tidied := false;
  LOOP
    SELECT count(*), count(*) FILTER (WHERE NOT shared), min(c.permits), min(expires_at),
           bool_or(expires_at <= _now OR expires_at > _now + lease)
    INTO claims, writers, permits, first_expiry, untidy FROM lock_claims c WHERE ${KEY_CONDITION} AND ${POSITION} = 0;
    EXIT WHEN untidy IS NOT TRUE;
    -- Deleted, not just ignored, so that a clock that steps back cannot revive a holder beside its successor.
    DELETE FROM lock_claims WHERE ${KEY_CONDITION} AND ${POSITION} = 0 AND expires_at <= _now;
    -- A lease with more time left than its whole length shows that the clock has stepped back.
    UPDATE lock_claims SET expires_at = _now + lease WHERE ${KEY_CONDITION} AND ${POSITION} = 0 AND expires_at > _now + lease;
    tidied := true;
  END LOOP;
END $$;

-- Grants the key to the waiters that fit, or wakes them, and gives the hints to send. Any of them may be dead, so each
-- has a second to respond. If the queue is _stalled, so has its first waiter, even if it does not fit.
CREATE OR REPLACE FUNCTION ${schema}.lock_advance_v2(_key bytea, _stalled boolean, _now timestamptz)
RETURNS TABLE (recipient text, payload text) LANGUAGE plpgsql AS $$
DECLARE
  ahead record := lock_holders_v2(_key, _now);
  respond_by timestamptz := _now + ${RESPONSE_TIMEOUT};
  waiter record;
  reservation record;
  admitted boolean;
  blocked int := 0;
BEGIN
  FOR waiter IN SELECT * FROM lock_claims WHERE ${KEY_CONDITION} AND ${POSITION} > 0 ORDER BY ${POSITION} LOOP
    IF waiter.expires_at <= _now THEN
      DELETE FROM lock_claims WHERE key = _key AND owner = waiter.owner;
      CONTINUE;
    END IF;
    recipient := waiter.channel;
    admitted := ${buildAdmissionCondition('waiter.shared', 'waiter.permits', 'ahead')};

    IF admitted AND waiter.tokens IS NOT NULL THEN
      UPDATE lock_claims
      SET place = NULL, expires_at = respond_by, lease = ${RESPONSE_TIMEOUT}, granted_at = _now, tokens = NULL
      WHERE key = _key AND owner = waiter.owner;
      -- The sweep takes no lock on the key, and may have deleted a waiter that ran out since _now.
      CONTINUE WHEN NOT FOUND;
      reservation := lock_reserve_tokens_v1(1, waiter.tokens);
      payload := concat_ws(' ', 'grant', waiter.owner, reservation.first_token, reservation.reserved,
        floor(date_part('epoch', respond_by) * 1000)::bigint);
      RETURN NEXT;
      ahead.first_expiry := least(ahead.first_expiry, respond_by);
    ELSIF admitted OR _stalled THEN
      UPDATE lock_claims SET expires_at = respond_by WHERE key = _key AND owner = waiter.owner AND expires_at > respond_by;
      IF admitted OR FOUND THEN
        payload := 'wake ' || waiter.owner;
        RETURN NEXT;
      END IF;
      ahead.first_expiry := least(ahead.first_expiry, respond_by, waiter.expires_at);
    ELSIF waiter.lease > ${RESPONSE_TIMEOUT} AND ahead.first_expiry < _now + interval '${MAX_HEARTBEAT_MS} ms' THEN
      payload := concat_ws(' ', 'standby', waiter.owner, ${buildElapsedMs('_now', 'ahead.first_expiry')});
      RETURN NEXT;
    END IF;

    _stalled := false;
    blocked := blocked + (NOT admitted)::int;
    EXIT WHEN blocked = ${STANDBY_WAITER_COUNT};
    ahead.claims := ahead.claims + 1;
    ahead.writers := ahead.writers + (NOT waiter.shared)::int;
    ahead.permits := least(ahead.permits, waiter.permits);
  END LOOP;
END $$;`;
}
