#!/bin/sh
# Fail if the protos would break a client of the newest release. The argument is the buf program.
set -eu

buf="$1"
release="$(git tag --list 'v*' --sort=-version:refname | head -n 1)"

if [ -z "$release" ]; then
    echo "buf breaking: skipped, because there is no v* tag to compare with."
    exit 0
fi

echo "buf breaking: comparing with $release"
exec "$buf" breaking --against "$(git rev-parse --git-common-dir)#tag=$release"
