GO ?= go
BIN := $(CURDIR)/bin

# The race detector needs cgo, which Go turns off where there is no C compiler.
RACE := $(if $(filter 1,$(shell CGO_ENABLED= $(GO) env CGO_ENABLED)),-race)

# Everything else is built with the same flags, so that one build cache serves all.
export CGO_ENABLED := 0
export GO

KUBERNETES_VERSION := $(shell awk '$$1 == "k8s.io/kubernetes" { print $$2 }' tools/controlplane/go.mod)
VERSION_FLAG := -X k8s.io/component-base/version.gitVersion

.DEFAULT_GOAL := help
VERSION := $(shell awk '$$1 == "version:" { print $$2 }' charts/hyperccm/Chart.yaml)
ARCHES ?= amd64 arm64
DIST ?= $(CURDIR)/dist

.PHONY: help build install dist push docs helm packager controlplane kubernetes tools demo test test-machines test-oldest test-peers unit e2e race lint bench delays soak fuzz clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/hyperccm
	@hack/build.sh hyperccm -o $(BIN)/hyperccm ./cmd/hyperccm

install: ## Install hyperccm where `go install` puts programs
	$(GO) install ./cmd/hyperccm

dist: build packager ## Build the archives, the chart and the image into dist/; ARCHES=amd64 is quicker
	rm -rf $(DIST)/oci $(DIST)/hyperccm-* && mkdir -p $(DIST)
	@set -e; for arch in $(ARCHES); do \
		GOOS=linux GOARCH=$$arch hack/build.sh linux/$$arch -ldflags '-s -w' -o $(BIN)/linux-$$arch/hyperccm ./cmd/hyperccm; \
	done
	$(BIN)/hyperccm helmchart --archive > $(DIST)/hyperccm-$(VERSION).tgz
	$(BIN)/dist pack $(DIST) $(VERSION) LICENSE $(foreach arch,$(ARCHES),$(arch)=$(BIN)/linux-$(arch)/hyperccm)

push: ## Push the image to REGISTRY=registry.example.com[/path], and print its digest
	$(if $(REGISTRY),,$(error Give the registry, as in: make push REGISTRY=registry.example.com))
	$(if $(findstring ://,$(REGISTRY)),$(error Give the registry with no scheme, as in: make push REGISTRY=$(lastword $(subst ://, ,$(REGISTRY)))))
	$(MAKE) dist
	$(BIN)/dist push $(DIST) $(REGISTRY:/=)/hyperccm:$(VERSION)

docs: ## Generate the tables of keys, the JSON Schema and the sample output
	$(GO) test ./cmd/hyperccm -run TestGeneratedDocs -update
	$(GO) test ./e2e -run TestDocsSample -update
	$(GO) test ./e2e/peers -run TestDocs -update

demo: build controlplane ## Show hyperccm at work on a local control plane; PLATFORM=<driver>, KEEP=1
	@hack/build.sh "the demo" -o $(BIN)/demo ./e2e/demo
	@$(BIN)/demo $(if $(KEEP),-keep) $(if $(PLATFORM),-platform=$(PLATFORM))

test: unit e2e race ## Run every test

# Property tests repeat exactly. RAPID_SEED=0 draws a new seed, RAPID_CHECKS tries more cases.
export RAPID_SEED ?= 1
export RAPID_CHECKS ?= 500

DECISIONS ?= 1000000

unit: ## Run the unit tests, with the race detector, and simulate DECISIONS=<n> decisions
	$(if $(RACE),,@echo "No C compiler was found, so the race detector is off.")
	CGO_ENABLED=$(if $(RACE),1,0) $(GO) test $(RACE) ./...
	DECISIONS=$(DECISIONS) $(GO) test -count=1 -timeout=0 ./core/internal/simulation
	GOWORK=off $(GO) test -C tools/dist .

e2e: build controlplane helm packager ## Run the end-to-end tests; RUN=<regexp> picks some
	$(GO) test -count=1 -timeout=30m -parallel=4 -run '$(RUN)' ./e2e/...

# The scenarios of Nodes, Services and leaders, whose code runs concurrently.
RACE_FILES := addresses adopt freeze identity harvester_addresses kubevirt_services kubevirt_slices lifecycle matching rotation services azure_services
# This names the tests of some files. The one that starts hyperccm anew after every write would take too long.
tests_in = $(shell sed -n 's/^func \(Test[A-Za-z0-9]*\).*/\1/p' $(1:%=e2e/%_test.go) | grep -v KilledAfterEveryWrite | paste -sd '|' -)

race: build controlplane helm packager ## Run the Node, Service and leader scenarios on a hyperccm with the race detector
ifeq ($(RACE),)
	@echo "No C compiler was found, so the scenarios are not run under the race detector."
else
	@CGO_ENABLED=1 hack/build.sh "hyperccm with the race detector" -race -o $(BIN)/race/hyperccm ./cmd/hyperccm
	HYPERCCM=$(BIN)/race/hyperccm $(GO) test -count=1 -timeout=30m -parallel=3 -run '^($(or $(RUN),$(call tests_in,$(RACE_FILES))))$$' ./e2e
endif

# The guest is made of these Debian packages, and of the libraries that they need from this machine.
GUEST_PACKAGES := busybox-static containerd runc qemu-guest-agent mount

test-machines: build controlplane helm kubernetes tools $(BIN)/guest ## Run hyperccm as a Pod on a real kubelet under libvirt; needs root and Debian
	$(MAKE) dist ARCHES=amd64 DIST=$(BIN)/dist-machines
	GUEST_PACKAGES=$(BIN)/guest $(GO) test -count=1 -timeout=30m -v -run '$(RUN)' ./e2e/machines

$(BIN)/guest:
	rm -rf $@.partial && mkdir -p $@.partial
	cd $@.partial && apt-get -qq download $(GUEST_PACKAGES) $$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $$2 }')
	mv $@.partial $@

test-peers: build controlplane ## Swap hyperccm and cloud-provider-azure on the stand-in for Azure, and compare; needs root
	@GOWORK=off hack/build.sh cloud-provider-azure -C tools/peers -o $(BIN)/peers/azure sigs.k8s.io/cloud-provider-azure/cmd/cloud-controller-manager
	AZURE_PEER=$(BIN)/peers/azure $(GO) test -count=1 -timeout=30m -parallel=3 -run '$(RUN)' ./e2e/peers

# These bind, stop and delete Nodes and serve Services, on a guest and an infra cluster of the oldest version.
OLDEST_KUBERNETES := 1.29.4
OLDEST_FILES := matching lifecycle addresses services kubevirt_services harvester_services

test-oldest: build controlplane helm packager ## Run the Node and Service scenarios on Kubernetes 1.29; needs micromamba
	test -x $(BIN)/oldest/bin/kube-apiserver || \
		micromamba create --quiet --yes --prefix $(BIN)/oldest --override-channels --channel conda-forge kubernetes-server=$(OLDEST_KUBERNETES)
	ln -sf $(BIN)/controlplane/etcd $(BIN)/oldest/bin/etcd
	KUBEBUILDER_ASSETS=$(BIN)/oldest/bin $(GO) test -count=1 -timeout=30m -parallel=4 -run '^($(or $(RUN),$(call tests_in,$(OLDEST_FILES))))$$' ./e2e

lint: ## Run golangci-lint on all code
	@GOWORK=off hack/build.sh "the linter" -C tools/lint -o $(BIN)/ tool
	$(BIN)/golangci-lint run ./... ./e2e/...
	cd tools/dist && GOWORK=off $(BIN)/golangci-lint run .

CCM ?= $(BIN)/hyperccm
bench: build controlplane ## Measure a CCM; CCM=<path>, ARGS=<its flags>, DRIVERS=<list>, NODES=<list>, IDLE=<time>, or SCENARIOS=<list or all> with NODES=<two sizes>
	@hack/build.sh "the benchmark" -o $(BIN)/bench ./e2e/bench
	@$(BIN)/bench -ccm='$(abspath $(CCM))' -args='$(ARGS)' $(if $(DRIVERS),-drivers=$(DRIVERS)) $(if $(NODES),-nodes=$(NODES)) $(if $(IDLE),-idle=$(IDLE)) \
		$(if $(SCENARIOS),-scenarios=$(SCENARIOS))

delays: build controlplane ## Measure how soon a waiting Node, a Service and a new leader follow
	$(GO) test -run '^$$' -bench . -benchtime 20x -timeout=30m ./e2e

SOAK ?= 15m
soak: build controlplane ## Change VMs under faults for SOAK=<time>, and judge every decision; RAPID_SEED=<n>
	SOAK=$(SOAK) $(GO) test -count=1 -timeout=0 -v -run '^TestSoak$$' ./e2e

FUZZTIME ?= 30s
fuzz: ## Fuzz each parser for FUZZTIME
	@set -e; for file in $$(grep -rl '^func Fuzz' --include='*_test.go' .); do \
		for name in $$(sed -n 's/^func \(Fuzz[A-Za-z]*\).*/\1/p' $$file); do \
			$(GO) test -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) $$(dirname $$file); \
		done; \
	done

controlplane: ## Build the etcd and kube-apiserver of the tests, unless KUBEBUILDER_ASSETS has them
ifndef KUBEBUILDER_ASSETS
	@GOWORK=off hack/build.sh kube-apiserver -C tools/controlplane -o $(BIN)/controlplane/kube-apiserver \
		-ldflags '$(VERSION_FLAG)=$(KUBERNETES_VERSION)' k8s.io/kubernetes/cmd/kube-apiserver
	@GOWORK=off hack/build.sh etcd -C tools/controlplane -o $(BIN)/controlplane/etcd go.etcd.io/etcd/server/v3
endif

kubernetes: ## Install conda-forge's kube-controller-manager, kubeadm and kubectl, without which some tests skip; needs micromamba
	test -x $(BIN)/kubernetes/bin/kubectl || \
		micromamba create --quiet --yes --prefix $(BIN)/kubernetes --override-channels --channel conda-forge kubernetes-server=1.34.3 kubernetes-client=1.34.3

# conda-forge's Prometheus lacks promtool. Debian's is only unpacked, as installing it would start a server.
# So is libvirt-daemon-system, which has libvirt's polkit actions.
tools: ## Install Helm 3, actionlint, promtool and OpenSSH, without which some tests skip; needs micromamba and Debian
	test -x $(BIN)/tools/bin/sshd || \
		micromamba create --quiet --yes --prefix $(BIN)/tools --override-channels --channel conda-forge kubernetes-helm=3.19.0 actionlint=1.7.12 openssh=10.5p1
	test -x $(BIN)/tools/bin/promtool || ( cd $(BIN)/tools && apt-get -qq download prometheus && \
		dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x --strip-components=2 ./usr/bin/promtool && rm prometheus_*.deb )
	test -d $(BIN)/tools/share/polkit-1 || ( cd $(BIN)/tools && apt-get -qq download libvirt-daemon-system && \
		dpkg-deb --fsys-tarfile libvirt-daemon-system_*.deb | tar -x --strip-components=2 ./usr/share/polkit-1 && rm libvirt-daemon-system_*.deb )

helm:
	@GOWORK=off hack/build.sh helm -C tools/helm -o $(BIN)/ tool

packager:
	@GOWORK=off hack/build.sh "the packager" -C tools/dist -o $(BIN)/dist .

clean: ## Remove what was built
	rm -rf $(BIN) $(CURDIR)/dist
