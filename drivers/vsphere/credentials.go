package vsphere

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// account is what a login takes.
type account struct{ user, password string }

// source is one place that may hold the account of a vCenter. It is read at each login.
type source func(context.Context) (account, error)

var errTokenLogin = errors.New("the user is a certificate, and hyperccm logs in only with a password; " +
	"give it a user of its own")

// credentialsOf returns the places to try for an entry, in order.
func (s *settings) credentialsOf(file *config.File, e entry) (sources []source) {
	own := account{e.User, e.Password}
	switch {
	case own.isCertificate():
		file.Errorf(e.keyOf(file, "user"), "%v", errTokenLogin)
	case own.user != "" && own.password != "":
		sources = append(sources, func(context.Context) (account, error) { return own, nil })
	}
	holder, folder := e, ""
	if e.SecretName == "" {
		holder, folder = s.Global.Defaults, s.Global.SecretsDirectory
		holder.section = "global"
	}
	if holder.SecretName != "" && holder.SecretNamespace == "" {
		file.Errorf(holder.section+".secretNamespace", "name the namespace of the Secret too, such as kube-system")
	}
	if holder.SecretName == "" && (file.Offline || !hasFiles(file, folder)) {
		// A folder cannot be looked at offline, so only one that the file names can stand for credentials then.
		if len(sources) == 0 && (!file.Offline || !file.Has("global.secretsDirectory")) {
			report := file.Errorf
			if file.Offline {
				report = file.Warnf
			}
			report(e.section, "there are no credentials; give user and password, or secretName and "+
				"secretNamespace, or mount a Secret at global.secretsDirectory")
		}
		return sources
	}
	return append(sources, func(ctx context.Context) (account, error) {
		place, keys, err := readKeys(ctx, file, folder, holder)
		var found account
		if err == nil {
			found, err = accountIn(keys, e.Server)
		}
		if err != nil {
			return found, fmt.Errorf("%s: %w", place, err)
		}
		return found, nil
	})
}

// hasFiles counts a folder that cannot be read, so that the login says what is wrong with it.
func hasFiles(file *config.File, folder string) bool {
	files, err := file.ReadFolder(folder)
	return len(files) > 0 || err != nil
}

// readKeys prefers the folder to the Secret, as cloud-provider-vsphere does.
func readKeys(
	ctx context.Context, file *config.File, folder string, holder entry,
) (place string, keys map[string][]byte, err error) {
	if folder != "" {
		if keys, err = file.ReadFolder(folder); len(keys) > 0 || err != nil || holder.SecretName == "" {
			return "the folder of global.secretsDirectory", keys, err
		}
	}
	keys, err = file.ReadSecret(ctx, holder.SecretNamespace, holder.SecretName)
	return fmt.Sprintf("the Secret %s/%s", holder.SecretNamespace, holder.SecretName), keys, err
}

// accountIn finds a server's account among the keys of a Secret. An IPv6 address cannot be part of a key,
// so there is a second form: server_X names the server of username_X and password_X.
func accountIn(keys map[string][]byte, server string) (account, error) {
	value := func(key string) string { return strings.TrimSuffix(cloudconfig.Text(keys[key]), "\n") }
	userKey, passwordKey := server+".username", server+".password"
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if id, names := strings.CutPrefix(key, "server_"); names && strings.TrimSpace(value(key)) == server {
			userKey, passwordKey = "username_"+id, "password_"+id
		}
	}
	found := account{strings.TrimSpace(value(userKey)), value(passwordKey)}
	switch shared := server + ".vc-session-manager-url"; {
	case keys[shared] != nil:
		return account{}, fmt.Errorf("the key %s asks for a shared session, which hyperccm does not use; "+
			"put a username and a password in its place", shared)
	case found.isCertificate():
		return account{}, fmt.Errorf("in the key %s, %w", userKey, errTokenLogin)
	case found.user == "" || found.password == "":
		return account{}, fmt.Errorf("it needs the keys %s and %s", userKey, passwordKey)
	}
	return found, nil
}

func (a account) isCertificate() bool { return strings.HasPrefix(a.user, "-----BEGIN") }
