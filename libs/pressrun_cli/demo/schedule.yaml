# The demo adds `at`: a moment from now.
kind: Schedule
name: monthly-review
report: monthly-review
time_zone: UTC
period: previous_month
run_as: monthly
recipients: [board]
