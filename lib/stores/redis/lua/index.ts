import { createHash } from 'node:crypto';
import * as sources from './sources.generated.js';

export { GRACE_PERIOD_MS } from './constants.js';

/** A Lua script. The header of its `.lua` file lists its keys, arguments and reply. */
export interface Script {
  /** The text for `EVAL`. */
  readonly source: string;
  /** The digest for `EVALSHA`. */
  readonly sha: string;
}

function createScript(source: string): Script {
  return { source, sha: createHash('sha1').update(source).digest('hex') };
}

/** Runs a batch of operations in order. See `batch.lua`. */
export const BATCH_SCRIPT: Script = createScript(sources.BATCH);

/** Runs uncontended operations on several slots of one Cluster node. See `cross-slot.lua`. */
export const CROSS_SLOT_SCRIPT: Script = createScript(sources.CROSS_SLOT);

/** Extends a lease while its slot migrates. See `extend.lua`. */
export const EXTEND_SCRIPT: Script = createScript(sources.EXTEND);

/** Identifies the server to which a key is routed. See `locate.lua`. */
export const LOCATE_SCRIPT: Script = createScript(sources.LOCATE);
