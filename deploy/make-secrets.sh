#!/bin/sh
# Writes the .env beside compose.yaml, with new random secrets. It never replaces one.
set -eu

file="$(dirname "$0")/.env"
if [ -e "$file" ]; then
    echo "$file exists. Stored data depends on its secrets, so it is left as it is." >&2
    exit 1
fi
umask 077
for name in PRESSRUN_SERVICE_TOKEN PRESSRUN_SECRET_KEY POSTGRES_PASSWORD NATS_PASSWORD MINIO_PASSWORD; do
    # The letter keeps NATS from reading a password as a number.
    echo "$name=s$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')"
done >"$file"
echo "Wrote $file. Keep a copy with your backups."
