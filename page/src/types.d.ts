// The answers of `/v1`, as far as the page reads them.

/** A number with more digits than a double holds keeps its text. */
export type Exact = number | { rawJSON: string };
export type Key = string | null | (string | null)[];
export type Values = Record<string, unknown>;

export interface Stream {
  name: string;
  topics: string[];
  watermark_delay_ms: number;
}

export interface Window {
  name: string;
  stream: string;
  kind: "tumbling" | "hopping" | "sliding" | "session";
  size_ms: number;
  every_ms: number | null;
  months: number | null;
  key: string[];
  values: { name: string; is_list: boolean }[];
  allowed_lateness_ms: number;
  is_stored: boolean;
}

export interface Analyzer {
  name: string;
  kind: "counter" | "pv" | "uv" | "topk" | "quantile";
  key: string | null;
  of: string | null;
  window_ms: number;
  bucket_ms: number;
  keep_ms: number;
}

export interface Series {
  name: string;
  stream: string;
  index: string | null;
}

export interface Deployment {
  name: string;
  version: string;
  streams: Stream[];
  windows: Window[];
  series: Series[];
  analyzers: Analyzer[];
  alerts: { name: string; window: string; when: string }[];
}

export type Ledger = Record<
  "read" | "accepted" | "filtered" | "duplicates" | "dead" | "skipped" | "too_late" | "lost" | "unusable",
  number
>;

export interface PartitionStatus {
  stream: string;
  topic: string;
  partition: number;
  lag: number;
  watermark: string | null;
  silence: "active" | "idle" | "dormant";
  is_slow: boolean;
  ledger: Ledger;
}

export interface Holder {
  topic: string;
  partition: number;
  watermark: string | null;
  reason: string;
}

export interface StreamStatus {
  stream: string;
  is_running: boolean | null;
  lag: number;
  silent_seconds: number | null;
  slow: { topic: string; partition: number; behind_seconds: number }[];
  publishing_held_by: Holder | null;
  finality_held_by: Holder | null;
}

export interface TableStatus {
  name: string;
  backfill: { records: number; records_left: number; seconds_left: number | null } | null;
}

export interface Status {
  partitions: PartitionStatus[];
  streams: StreamStatus[];
  problems: { stream: string; problem: string; subject: string; count: number; message: string }[];
  windows: TableStatus[];
  series: TableStatus[];
  publisher: { lag: number; is_crowded: boolean } | null;
  analyzers: { analyzer: string; problem: string | null; records_to_rebuild: number | null }[];
}

/** One `status` event of `/v1/live`. */
export interface Report {
  at: string;
  status?: Status;
  error?: string;
  obstacle: string | null;
}

export interface Result {
  kind: "early" | "on_time" | "correction" | "retraction" | "final";
  window: string;
  key: Key;
  start: string;
  end: string;
  revision: number;
  values: Values;
  previous?: Values | null;
}

export interface Page<Item> {
  items: Item[];
  next: string | null;
  warning?: string;
}

export interface Answer {
  key: string | null;
  from: string;
  to: string;
  value: Exact | null | { item: string; score: Exact; rank: number }[];
  keys?: number;
}

export interface AlertRecord {
  kind: "raised" | "withdrawn";
  alert: string;
  window: string;
  key: Key;
  start: string;
  end: string;
  values: Values;
}

export interface Alerts {
  standing_count: number;
  standing: AlertRecord[];
  recent: AlertRecord[];
}

export interface Outcome {
  watermark_delay_ms: number;
  allowed_lateness_ms: number;
  on_time: number;
  corrected: number;
  too_late: number;
}

export interface Arrivals {
  events: number;
  p50_ms: number;
  p99_ms: number;
  max_ms: number;
  histogram: { up_to_ms: number; events: number }[];
  windows: { window: string; events: number; choices: Outcome[] }[];
}

export interface Example {
  subject: string;
  message: string | null;
  at: string | null;
  source: string;
  time: string | null;
  watermark: string | null;
  text: string;
  is_cut: boolean;
}
