global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [rules.yml]

scrape_configs:
  # PeerpickAgentDown looks for this job's name.
  - job_name: peerpick
    static_configs:
      - targets: ["127.0.0.1:9464"]

  # The truth, which only a simulation has.
  - job_name: simnet
    static_configs:
      - targets: ["127.0.0.1:9465"]
