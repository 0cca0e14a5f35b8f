# The settings of this tensortap run.
capture:
  enabled: true
  ranks: null
  max_overhead: null
gpu:
  fused_stats: false
  async_copy: false
ring:
  size: "64KiB"
  on_full: block
  block_timeout: "10s"
writer:
  commit_interval: "5ms"
  fsync: false
  memory_limit: "128 MiB"
store:
  max_size: null
  min_free: 0
window:
  max_size: null
  max_kept: null
  steps_after: 3
run:
  if_exists: resume
alerts:
  enabled: true
  spike_factor: 10.0
  ignore: ["dtype/*", loss]
  rules: []
listeners:
  - type: stats
    patterns: ["act/*", "act_grad/*", "param/*", "grad/*"]
compression:
  - format: zstd
    param_filter: ["compressed/zstd"]
  - format: "bf16"
    param_filter: ["compressed/bf16"]
  - format: "fp16"
    param_filter: ["compressed/fp16"]
  - format: "mx8-e4m3"
    param_filter: ["compressed/mx8-e4m3"]
selective_grad:
  - init_method: from_zeros
modes: {}
