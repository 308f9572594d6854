#!/bin/sh
# If nats-server is missing, unpack Debian's package into .servers/, which needs no root.
set -eu

bin="$(cd "$(dirname "$0")/.." && pwd)/.servers/bin"

if (PATH="$PATH:/usr/sbin:$bin" && command -v nats-server >/dev/null); then
    exit 0
fi
if ! command -v apt-get >/dev/null; then
    echo "nats-server is missing, and there is no apt to get it from." >&2
    exit 1
fi

echo "Unpacking Debian's nats-server into .servers/"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

if ! apt-get -qq download nats-server 2>/dev/null; then
    # The system's package lists are absent or stale, and only root may update them.
    mkdir -p lists/partial cache
    set -- -qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch/cache"
    apt-get "$@" update
    apt-get "$@" download nats-server
fi

dpkg-deb --extract nats-server_*.deb unpacked
mkdir -p "$bin"
mv unpacked/usr/*bin/nats-server "$bin/nats-server"
