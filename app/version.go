package app

import (
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/hyperccm/hyperccm/charts"
)

func newVersionCommand() *cobra.Command {
	var output format
	command := &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return printVersion(command.OutOrStdout(), output) },
	}
	output.addTo(command)
	return command
}

// versionInfo is the JSON output of `version`.
type versionInfo struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func printVersion(out io.Writer, output format) error {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	version := versionInfo{Version: charts.Version(), Go: runtime.Version(), Platform: platform}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range build.Settings {
			if setting.Key == "vcs.revision" {
				version.Commit = setting.Value
			}
		}
	}
	if output.isForPrograms() {
		return printObject(out, output, version)
	}
	_, err := fmt.Fprintf(out, "hyperccm %s %s %s %.12s\n", version.Version, version.Go, platform, version.Commit)
	return err
}
