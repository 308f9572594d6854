# `pressrun apply .` creates or updates all of this, and publishes each folder that has a report.xml.

kind: Connection
name: sample
# For your own database: postgresql://reporter:${SHOP_PASSWORD}@localhost/shop
url: SAMPLE_URL
roles: [analyst]
---
kind: View
name: customers
connection: sample
sql: |
  select c.id, c.name, r.name as region
  from customers c join regions r on r.id = c.region_id
readers: [analyst]
interval: 1d
---
kind: Principal
name: scheduler
bot: true
roles: [analyst]
---
kind: Schedule
name: monthly-sales
report: sales
cron: "0 6 1 * *"
time_zone: UTC
period: previous_month    # fills the report's `from` and `until`
run_as: scheduler
# recipients: [finance]

# To be told when it is ready, set PRESSRUN_SMTP_URL for the server, and uncomment these too.
# ---
# kind: Recipient
# name: finance
# email: {to: finance@example.com}
