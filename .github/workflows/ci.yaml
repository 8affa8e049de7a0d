name: CI
on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    # The tests with real guests need Debian, and the right to make a network namespace.
    container: { image: "golang:1.26-bookworm", options: --privileged }
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: { go-version: "1.26", cache-dependency-path: "**/go.sum" }
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run
  release:
    if: startsWith(github.ref, 'refs/tags/')
    needs: test
    runs-on: ubuntu-latest
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: { go-version: "1.26", cache-dependency-path: "**/go.sum" }
      - name: Check that the tag is the chart's version
        run: grep -qx "version:.${GITHUB_REF_NAME#v}" charts/hyperccm/Chart.yaml
      - name: Publish the image and the chart
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          registry="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          make push helm REGISTRY="$registry"
          bin/helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          bin/helm push dist/hyperccm-*.tgz "oci://$registry/charts"
      - run: gh release create "$GITHUB_REF_NAME" --generate-notes dist/hyperccm-* dist/SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
