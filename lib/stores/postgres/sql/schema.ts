import pg from 'pg';
import { validateOptions, type OptionRule, type OptionRules } from '../../../util/option-rules.js';
import { buildApplyFunction } from './apply.js';
import { buildClaimFunctions } from './claims.js';
import { QUEUE_INDEX } from './fragments.js';
import { buildQueueFunctions } from './queue.js';
import { buildTokenFunction } from './tokens.js';

/** Options of {@link lockSchemaSql}. */
export interface LockSchemaOptions {
  /** The same as the store's `schema` option. Default: `'nestjs_locked'`. */
  schema?: string;
  /** A role to be given the rights that the store needs at run time, none of which is DDL. */
  grantTo?: string;
}

/** The schema that holds the locks, unless the user names another. */
export const DEFAULT_SCHEMA = 'nestjs_locked';

/** The name of a schema or role. PostgreSQL cuts longer ones short without an error, so two could mean the same. */
export const IDENTIFIER_RULE: OptionRule = {
  expected: 'a name of 1 to 63 bytes',
  accepts: (name) => typeof name === 'string' && /^[^\0]+$/.test(name) && Buffer.byteLength(name) <= 63,
};

const RULES: OptionRules = new Map([
  ['schema', IDENTIFIER_RULE],
  ['grantTo', IDENTIFIER_RULE],
]);

const FUNCTIONS = [
  ...['apply', 'acquire', 'reassign', 'release', 'inspect', 'holders', 'advance'].map((name) => `lock_${name}_v2`),
  'lock_reserve_tokens_v1',
];

/** The bytes of "nestlock". `IF NOT EXISTS` alone fails when two connections create one thing at the same moment. */
const CREATION_LOCK = '7954891260692489067';

/**
 * The SQL that creates or upgrades all that `PostgresLockStore` needs, for teams that run their own migrations. It can
 * run again at any time, also while locks are held, and leaves in place what earlier releases need.
 */
export function lockSchemaSql(options: LockSchemaOptions = {}): string {
  validateOptions(options, RULES, 'lockSchemaSql');
  const { schema: name = DEFAULT_SCHEMA, grantTo } = options;
  const schema = pg.escapeIdentifier(name);
  return [
    `SELECT pg_catalog.pg_advisory_xact_lock(${CREATION_LOCK});`,
    createSchema(name, schema),
    createTables(schema),
    extendTable(schema),
    buildQueueFunctions(schema),
    buildClaimFunctions(schema),
    buildTokenFunction(schema),
    buildApplyFunction(schema),
    grantTo === undefined ? '' : grantRights(schema, pg.escapeIdentifier(grantTo)),
  ].join('\n');
}

/** `CREATE SCHEMA IF NOT EXISTS` needs the right to create a schema even when it has nothing to do. */
function createSchema(name: string, schema: string): string {
  return `
DO ${pg.escapeLiteral(`BEGIN
  IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = ${pg.escapeLiteral(name)}) THEN
    CREATE SCHEMA ${schema};
  END IF;
END`)};`;
}

function createTables(schema: string): string {
  return `
-- One row for each holder and each waiter.
CREATE TABLE IF NOT EXISTS ${schema}.lock_claims (
  key        bytea NOT NULL,            -- prefix and key in UTF-8, whatever the database's encoding
  owner      text COLLATE "C" NOT NULL,
  shared     boolean NOT NULL,
  permits    bigint NOT NULL,
  place      bigint,                    -- a waiter's place in the queue; NULL for a holder
  expires_at timestamptz NOT NULL,
  channel    text,                      -- where the owner's process listens; NULL if it polls
  PRIMARY KEY (key, owner)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);

-- The highest fencing token given out.
CREATE SEQUENCE IF NOT EXISTS ${schema}.lock_tokens;`;
}

/**
 * Adds what release 0.1 did not have. Every lock call queues behind an `ALTER TABLE` that waits, as it would for a
 * running backup, so it is tried only if needed, and not for long.
 */
function extendTable(schema: string): string {
  return `
DO ${pg.escapeLiteral(`DECLARE
  timeout text := current_setting('lock_timeout');
BEGIN
  IF to_regclass(${pg.escapeLiteral(`${schema}.lock_claims_queue`)}) IS NULL THEN
    PERFORM set_config('lock_timeout', '500ms', true);
    ALTER TABLE ${schema}.lock_claims
      ADD IF NOT EXISTS lease      interval,    -- how far ahead expires_at was when it was written
      ADD IF NOT EXISTS name       bytea,       -- the name of the call, in UTF-8
      ADD IF NOT EXISTS granted_at timestamptz,
      ADD IF NOT EXISTS tokens     bigint;      -- how many tokens a waiter wants in a direct grant
    CREATE INDEX lock_claims_queue ON ${schema}.lock_claims (${QUEUE_INDEX});
    PERFORM set_config('lock_timeout', timeout, true);
  END IF;
END`)};`;
}

function grantRights(schema: string, role: string): string {
  return `
GRANT USAGE ON SCHEMA ${schema} TO ${role};
GRANT SELECT, INSERT, UPDATE, DELETE ON TABLE ${schema}.lock_claims TO ${role};
GRANT SELECT, UPDATE ON SEQUENCE ${schema}.lock_tokens TO ${role};
GRANT EXECUTE ON FUNCTION ${FUNCTIONS.map((name) => `${schema}.${name}`).join(', ')} TO ${role};
`;
}
