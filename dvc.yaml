# `dvc repro` learns the sample stream from data/, and `dvc metrics show` prints its scores.
stages:
  learn:
    cmd:
      - rm -rf build/workspace
      - qtuning init build/workspace --store build/store --set queue.size=3
      - qtuning -C build/workspace add card_issues data/support6/card_issues
      - qtuning -C build/workspace add payment_disputes data/support6/payment_disputes
      - qtuning -C build/workspace add transfers data/support6/transfers
      - qtuning -C build/workspace add account_help data/support6/account_help
      - qtuning -C build/workspace add travel_desk data/support6/travel_desk
      - qtuning -C build/workspace add hr_helpdesk data/support6/hr_helpdesk
      - qtuning -C build/workspace add calendar data/home2/calendar
      - qtuning -C build/workspace add transport data/home2/transport
      - qtuning -C build/workspace ingest
      - qtuning -C build/workspace evaluate --json > build/scores.json
    deps:
      - data/support6
      - data/home2
    outs:
      - build/store:
          cache: false
    metrics:
      - build/scores.json:
          cache: false
