version: "2"

run:
  timeout: 20m

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - depguard
    - errorlint
    - exhaustive
    - forbidigo
    - gocritic
    - gosec
    - lll
    - loggercheck
    - misspell
    - nilerr
    - nilnil
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    errcheck:
      # A driver returns File.Err, which has that error too.
      exclude-functions: [github.com/hyperccm/hyperccm/config.Decode]
    exhaustive:
      default-signifies-exhaustive: true
    forbidigo:
      forbid:
        - { pattern: '^time\.(Now|Since|Until|Sleep|After)$', msg: a decision is given the time }
    lll:
      line-length: 120
      tab-width: 4
    misspell:
      mode: restricted
    # The harness's checks read as sentences in the end-to-end tests.
    staticcheck:
      dot-import-whitelist: [github.com/hyperccm/hyperccm/e2e/internal/harness]
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports point down only: e2e, cmd, app, drivers, config, core.
    depguard:
      rules:
        core:
          files: ["**/core/**"]
          deny:
            - { pkg: github.com/hyperccm/hyperccm/config, desc: the core is the lowest layer }
        no-platform:
          files: ["**/core/**", "**/config/**"]
          deny:
            - { pkg: github.com/hyperccm/hyperccm/drivers, desc: only cmd and e2e know the drivers }
            - { pkg: kubevirt.io, desc: a platform SDK belongs in its driver }
            - { pkg: github.com/Azure, desc: a platform SDK belongs in its driver }
            - { pkg: github.com/Telmate, desc: a platform SDK belongs in its driver }
            - { pkg: github.com/digitalocean, desc: a platform SDK belongs in its driver }
            - { pkg: github.com/vmware, desc: a platform SDK belongs in its driver }
            - { pkg: libvirt.org, desc: a platform SDK belongs in its driver }
        # A decision is made from a snapshot alone, so its packages reach no cluster, lock or log.
        pure:
          files:
            - "**/core/internal/nodeplan/*.go"
            - "**/core/internal/match/*.go"
            - "**/core/internal/proof/*.go"
            - "**/core/internal/address/*.go"
            - "**/core/internal/snapshot/*.go"
          deny:
            - { pkg: context, desc: a decision does no I/O }
            - { pkg: sync, desc: package state owns the locks }
            - { pkg: math/rand, desc: a decision repeats exactly }
            - { pkg: k8s.io/client-go, desc: a decision does no I/O }
            - { pkg: k8s.io/klog, desc: a decision does no I/O }
            - { pkg: github.com/hyperccm/hyperccm/core/internal/metrics, desc: the controllers count what they do }
            - { pkg: github.com/hyperccm/hyperccm/core/internal/kube, desc: a decision does no I/O }
            - { pkg: github.com/hyperccm/hyperccm/core/internal/state, desc: a decision sees only a snapshot }
        below-controllers:
          files: ["**/core/internal/**", "!**/core/internal/controller/**", "!**/core/internal/diagnose/**", "!**/core/internal/simulation/**"]
          deny:
            - { pkg: github.com/hyperccm/hyperccm/core/internal/controller, desc: only provider and diagnose use the controllers }
        controllers:
          files: ["**/core/internal/controller/**", "**/core/provider/**"]
          deny:
            - { pkg: github.com/hyperccm/hyperccm/core/internal/match, desc: a controller applies a plan and decides nothing }
        framework:
          files: ["**/core/**", "!**/core/internal/upstream/**"]
          deny:
            - { pkg: k8s.io/cloud-provider/controllers, desc: package upstream holds every assumption about them }
        wiring:
          files: ["**/core/internal/**"]
          deny:
            - { pkg: github.com/hyperccm/hyperccm/core/provider, desc: it wires these packages together }
        drivers:
          files: ["**/drivers/**", "!$test"]
          deny:
            - { pkg: github.com/hyperccm/hyperccm/core/provider, desc: a driver only reports facts }
        below-app:
          files: ["**/core/**", "**/config/**", "**/drivers/**"]
          deny:
            - { pkg: github.com/hyperccm/hyperccm/charts, desc: only app embeds the chart }
            - { pkg: github.com/hyperccm/hyperccm/app, desc: only a main package calls it }
        app:
          files: ["**/app/**"]
          deny:
            - { pkg: github.com/hyperccm/hyperccm/drivers, desc: a main package chooses the drivers }
        product:
          files: ["!**/e2e/**"]
          deny:
            - { pkg: github.com/hyperccm/hyperccm/e2e, desc: the product never imports its test rig }
        simulators:
          files: ["!**/e2e/**", "!$test"]
          deny:
            - { pkg: github.com/hyperccm/hyperccm/internal/simulators, desc: a simulator is not linked into the product }
  exclusions:
    presets: [std-error-handling]
    rules:
      - path-except: ^core/internal/(nodeplan|match|proof|address|snapshot)/
        linters: [forbidigo]
      # Go cannot break a struct tag, and a key's tag holds its line of the manual.
      - source: '`yaml:"'
        linters: [lll]
      # The example is held to the released text, to show that it still builds.
      - path: ^examples/filedriver/
        linters: [lll]
      # errcheck finds the same, and knows the exception above.
      - text: G104
        linters: [gosec]
      # Tests, their rig and the packager run programs and read files of their own making.
      - path: (_test\.go$|^e2e/|^tools/|^internal/simulators/libvirtd/)
        linters: [gosec]
      - path: ^e2e/
        linters: [revive]
        text: dot-imports
      # An interface says what each of these methods does.
      - path: ^e2e/internal/(estate/|harness/stage.go)
        linters: [revive]
        text: exported method

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/hyperccm/hyperccm]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
