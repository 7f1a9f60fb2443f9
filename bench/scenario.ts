import type { ImplementationName } from './implementations/index.js';
import type { Load } from './job.js';
import type { Column } from './report/columns.js';
import type { Target } from './report/targets.js';
import type { MeasurementName } from './measurements.js';
import type { DeploymentName } from './deployments.js';

export type Group = 'network' | 'overhead' | 'stores' | 'more' | 'scale';

/** A workload, the implementations that run it, its duration and its targets. */
export interface Scenario {
  name: string;
  description: string;
  group: Group;
  deployment: DeploymentName;
  /** The one-way network latency to the lock server. */
  latencyMs?: number;
  measurement: MeasurementName;
  load: Load;
  /** Ours, the peers that can be best in a metric with a target, and the references that the targets need. */
  implementations: ImplementationName[];
  /** Those that `--all` adds. */
  extraImplementations: ImplementationName[];
  /** Each implementation runs at each size. 0 means that the scenario has no size. */
  sizes: number[];
  /** The `Load` field that the size sets. If undefined, the measurement uses the size. */
  sizeParameter?: 'apps' | 'keysPerCall';
  rounds: number;
  /** The duration of a round. 0 if the size determines it. */
  seconds: number;
  /** The duration of the unrecorded first round. */
  warmUpSeconds: number;
  /** Overrides the measurement's columns. The first is the primary metric. */
  columns?: Column[];
  targets: Target[];
}
