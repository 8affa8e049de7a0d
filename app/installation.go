package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	managerapp "k8s.io/controller-manager/app"

	"github.com/hyperccm/hyperccm/app/internal/installed"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// installation is a hyperccm that is installed in a cluster, with those of its flags that the commands heed.
type installation struct {
	installed.Workload
	cloudConfig, kubeconfig      string
	leaseNamespace, leaseName    string
	elects, accountPerController bool
	controllers                  []string
}

// inheritedFlags mean the same to the controllers and to the commands.
var inheritedFlags = []string{
	"cloud-provider", "cluster-name", "cloud-config-secret-name", "cloud-config-secret-namespace", "cloud-config-key",
	"disable-vmi-controller", "management-network", "node-ip-cidr", "node-exclude-ip-ranges",
	"disable-annotation-alpha-provided-ip-addr", "node-labels",
}

func newInstallation(workload installed.Workload) installation {
	in := installation{Workload: workload}
	flags := lenientFlags()
	flags.StringVar(&in.cloudConfig, "cloud-config", "", "")
	flags.StringVar(&in.kubeconfig, "kubeconfig", "", "")
	flags.StringVar(&in.leaseNamespace, "leader-elect-resource-namespace", metav1.NamespaceSystem, "")
	flags.StringVar(&in.leaseName, "leader-elect-resource-name", "", "")
	flags.BoolVar(&in.elects, "leader-elect", true, "")
	flags.BoolVar(&in.accountPerController, "use-service-account-credentials", false, "")
	flags.StringSliceVar(&in.controllers, "controllers", []string{"*"}, "")
	_, args := workload.CommandLine()
	_ = flags.Parse(args) // A Pod with a bad flag does not start, which `check` reports.
	return in
}

func lenientFlags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags, flags.Usage = true, func() {}
	return flags
}

func (in installation) runs(controller string) bool {
	return managerapp.IsControllerEnabled(controller, nil, canonicalControllers(in.controllers))
}

// isHosted reports whether the Pod serves another cluster than its own, by a kubeconfig from a Secret.
// A kubeconfig from the host, as on Azure, is for the Pod's own cluster.
func (in installation) isHosted() bool {
	mount, _, mounted := installed.MountOf(in.Container.VolumeMounts, in.kubeconfig)
	for _, volume := range in.Pod.Volumes {
		if mounted && volume.Name == mount.Name {
			return volume.HostPath == nil
		}
	}
	return false
}

// passFlagsTo sets those of a command's flags that the user has not given, as the Pod has them.
func (in installation) passFlagsTo(command *pflag.FlagSet) error {
	flags := lenientFlags()
	command.VisitAll(func(flag *pflag.Flag) {
		if slices.Contains(inheritedFlags, flag.Name) && !flag.Changed {
			flags.AddFlag(flag)
		}
	})
	calledAs, args := in.CommandLine()
	if preset := presets[calledAs]; preset != "" {
		args = append([]string{"--cloud-provider=" + preset}, args...)
	}
	if err := flags.Parse(args); err != nil {
		return fmt.Errorf("the arguments of %s: %w", in, err)
	}
	return nil
}

// pod stands in for the Pod's files and environment.
// Where the Pod would use its own cluster, the user's kubeconfig does.
func (in installation) pod(ctx context.Context, cluster *rest.Config) (*cloudconfig.Pod, error) {
	env, err := in.Env(ctx)
	return &cloudconfig.Pod{
		ReadFile:   func(path string) ([]byte, error) { return in.ReadFile(ctx, path) },
		ReadFolder: func(path string) (map[string][]byte, error) { return in.ReadFolder(ctx, path) },
		Env:        env, Cluster: cluster, Namespace: in.Namespace,
	}, err
}

// guestConfig returns the way to the cluster that a hosted Pod serves.
func (in installation) guestConfig(ctx context.Context) (*rest.Config, error) {
	const fix = "give that cluster's kubeconfig with --kubeconfig, and a cloud-config with --cloud-config"
	subject := "the guest cluster's kubeconfig in " + in.String()
	data, err := in.ReadFile(ctx, in.kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", subject, err)
	}
	kubeconfig, err := clientcmd.Load(data)
	if err != nil { // The parser's error may quote a secret, so it is left out.
		return nil, fmt.Errorf("%s is malformed; check it with `kubectl config view`", subject)
	}
	// Whoever can write that Secret must not get to run programs or read files here.
	var local bool
	for _, user := range kubeconfig.AuthInfos {
		namesFile := user.TokenFile+user.ClientCertificate+user.ClientKey != ""
		local = local || namesFile || user.Exec != nil || user.AuthProvider != nil
	}
	for _, cluster := range kubeconfig.Clusters {
		local = local || cluster.CertificateAuthority != ""
	}
	if local {
		return nil, fmt.Errorf("%s names a program or a file of the Pod; %s", subject, fix)
	}
	guest, err := clientcmd.NewDefaultClientConfig(*kubeconfig, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("%s cannot be used here; %s", subject, fix)
	}
	return guest, nil
}

// installations returns each hyperccm in the cluster that kubectl would use. A hosted one
// serves another cluster, and so counts only if its namespace is given.
func (i *inspection) installations(ctx context.Context) (found []installation, _ error) {
	cluster, err := i.clientFor(i.userConfig())
	if err != nil {
		return nil, err
	}
	workloads, err := installed.Find(ctx, cluster, i.namespace)
	for _, workload := range workloads {
		if in := newInstallation(workload); i.namespace != "" || !in.isHosted() {
			found = append(found, in)
		}
	}
	return found, err
}

// useInstalled has the source read the installed cloud-config, and the command take the installed flags.
func (i *inspection) useInstalled(ctx context.Context, flags *pflag.FlagSet, source *configSource) error {
	found, err := i.installations(ctx)
	switch {
	case errors.Is(err, errNoGuest):
		return errNoCloudConfig
	case err != nil:
		return fmt.Errorf("--cloud-config is required, as the installed one cannot be found: %w", err)
	case len(found) == 0:
		return fmt.Errorf("--cloud-config is required, as hyperccm is not installed in %s; "+
			"for a hosted one, give its --namespace", cmp.Or(i.namespace, "this cluster"))
	case len(found) > 1:
		var names []string
		for _, in := range found {
			names = append(names, in.String())
		}
		return fmt.Errorf("hyperccm is installed several times (%s); "+
			"choose with --namespace, or give --cloud-config", strings.Join(names, ", "))
	}
	in := found[0]
	i.installed = &in
	if in.isHosted() {
		if i.hostedGuest, err = in.guestConfig(ctx); err != nil {
			return err
		}
	}
	if err := in.passFlagsTo(flags); err != nil {
		return err
	}
	cluster, err := i.userConfig()
	if err != nil {
		return err
	}
	source.path = in.cloudConfig
	source.opener.Provider = i.provider // The Pod's flags may have set it.
	source.opener.Pod, err = in.pod(ctx, cluster)
	return err
}
