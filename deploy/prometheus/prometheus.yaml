rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: stoker
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:8080"]
    # With keys on, any key will do:
    # authorization:
    #   credentials_file: stoker-key
