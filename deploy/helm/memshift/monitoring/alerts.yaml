groups:
  - name: memshift
    rules:
      - alert: MemshiftDown
        expr: >-
          up{job="memshift"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: MemshiftRecordsUnreachable
        expr: >-
          memshift_store_records_current == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A store cannot follow PostgreSQL, so it serves no KV."
      - alert: MemshiftNoCachedKv
        expr: >-
          memshift_corrector_store_lease == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A corrector reaches no store, and computes every prompt in full."
      - alert: MemshiftChatsFail
        expr: >-
          sum(rate(memshift_worker_requests_total{code=~"UNAVAILABLE|INTERNAL|DATA_LOSS|DEADLINE_EXCEEDED"}[5m]))
          / sum(rate(memshift_worker_requests_total[5m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 2% of chats fail."
      - alert: MemshiftOverloaded
        expr: >-
          sum(rate(memshift_worker_requests_total{code="RESOURCE_EXHAUSTED"}[5m]))
          / sum(rate(memshift_worker_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of chats are refused. Add pods, or raise the tenant's rate."
      - alert: MemshiftSlowFirstToken
        expr: >-
          histogram_quantile(0.95, sum by (le) (rate(memshift_worker_prefill_seconds_bucket[5m]))) > 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One chat in twenty waits over 3 seconds for its first token."
      - alert: MemshiftChunksMiss
        expr: >-
          sum(rate(memshift_worker_fallbacks_total{reason!="engine_is_faster"}[15m]))
          / sum(rate(memshift_worker_transfers_total[15m])) > 0.25
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of prompts lack some KV. The disk budget may be too small."
      - alert: MemshiftAnswersDrift
        expr: >-
          sum(increase(memshift_corrector_audits_total{result="changed"}[6h]))
          / sum(increase(memshift_corrector_audits_total{result!="dropped"}[6h])) > 0.25
          and sum(increase(memshift_corrector_audits_total{result="changed"}[6h])) >= 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of audited answers give other values than exact ones. Run memshift eval values on this model."
      - alert: MemshiftDamagedKv
        expr: >-
          increase(memshift_store_damaged_chunks_total[1h]) > 0
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: "A store has found damaged KV. Check its disk."
