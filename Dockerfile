# `make dist` builds the same image without Docker.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETARCH
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOWORK=off GOARCH=$TARGETARCH go build -ldflags '-s -w' -o /out/hyperccm ./cmd/hyperccm
# The commands that the manifests of other CCMs run.
RUN for name in kubevirt-cloud-controller-manager harvester-cloud-provider \
      proxmox-cloud-controller-manager vsphere-cloud-controller-manager cloud-controller-manager; do ln -s hyperccm /out/$name; done && \
    mkdir /local && ln -s ../../../bin/hyperccm /local/cloud-controller-manager

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /bin/
COPY --from=build /local/ /usr/local/bin/
COPY LICENSE /
ENV PATH=/bin
ENTRYPOINT ["/bin/hyperccm"]
