#!/bin/sh
# Fails if the exported Go API has changed in a way that breaks a program written against
# the last release. With -w, it makes today's API the released one.
set -eu
cd "$(dirname "$0")/.."
module=$(sed -n 's/^module //p' go.mod)

if [ "${1:-}" = -w ]; then
	rm -rf compat/api
	for package in $("${GO:-go}" list -f '{{if ne .Name "main"}}{{.ImportPath}}{{end}}' ./... | grep -v /internal/); do
		file=compat/api/${package#"$module"/}.export
		mkdir -p "$(dirname "$file")"
		# An export names source files, which -trimpath keeps the same on every machine.
		GOFLAGS=-trimpath bin/apidiff -w "$file" "$package"
		gzip -9n "$file"
	done
	exit
fi

released=$(mktemp)
trap 'rm -f "$released"' EXIT
status=0
for file in $(find compat/api -name '*.export.gz'); do
	package=${file#compat/api/}
	package=$module/${package%.export.gz}
	gzip -d <"$file" >"$released"
	breaks=$(bin/apidiff -incompatible "$released" "$package")
	if [ -n "$breaks" ]; then
		printf 'The released API of %s is broken. Keep each old name, as an alias or a forwarder:\n%s\n' "$package" "$breaks" >&2
		status=1
	fi
done
exit $status
