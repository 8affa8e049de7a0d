#!/bin/sh
# Runs `go build` with the given arguments and says how it is getting on, as a
# cold build takes minutes. It stays silent when there is little to do.
set -eu
what=$1
shift

log=$(mktemp)
(
	seconds=0
	while sleep 1; do
		seconds=$((seconds + 1))
		if [ $((seconds % 10)) -eq 5 ]; then
			echo "building $what: $(grep -vc '^go: ' "$log") packages compiled, ${seconds}s" >&2
		fi
	done
) &
ticker=$!
trap 'kill "$ticker" 2>/dev/null; rm -f "$log"' EXIT
trap 'exit 130' INT TERM

if ! GOFLAGS="${GOFLAGS:-$("${GO:-go}" env GOFLAGS)} -v" "${GO:-go}" build "$@" 2>"$log"; then
	grep '[ :]' "$log" >&2 # All but the bare names of packages.
	exit 1
fi
