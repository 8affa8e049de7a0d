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
.PHONY: help build controlplane demo test unit e2e lint bench fuzz clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9]+:.*## / { printf "  %-13s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/hyperccm
	@hack/build.sh hyperccm -o $(BIN)/hyperccm ./cmd/hyperccm

demo: build controlplane ## Show hyperccm at work on a local control plane; PLATFORM=<driver>, KEEP=1
	@hack/build.sh "the demo" -o $(BIN)/demo ./e2e/demo
	@$(BIN)/demo $(if $(KEEP),-keep) $(if $(PLATFORM),-platform=$(PLATFORM))

test: unit e2e ## Run every test

# Property tests repeat exactly. RAPID_SEED=0 draws a new seed, RAPID_CHECKS tries more cases.
export RAPID_SEED ?= 1
export RAPID_CHECKS ?= 500

unit: ## Run the unit tests, with the race detector
	$(if $(RACE),,@echo "No C compiler was found, so the race detector is off.")
	CGO_ENABLED=$(if $(RACE),1,0) $(GO) test $(RACE) ./...

e2e: build controlplane ## Run the end-to-end tests; RUN=<regexp> picks some
	$(GO) test -count=1 -timeout=30m -parallel=4 -run '$(RUN)' ./e2e/...

lint: ## Run golangci-lint on all code
	@GOWORK=off hack/build.sh golangci-lint -C tools/lint -o $(BIN)/ tool
	$(BIN)/golangci-lint run ./... ./e2e/...

bench: build controlplane ## Measure the delay from a VM change to its Node
	$(GO) test -run '^$$' -bench . -benchtime 200x -timeout=30m ./e2e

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

clean: ## Remove what was built
	rm -rf $(BIN)
