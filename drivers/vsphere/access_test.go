package vsphere_test

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/soap"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/simulators/vspheresim"
)

func writeAuthority(t *testing.T, vc *vspheresim.VCenter) string {
	path := filepath.Join(t.TempDir(), "ca.pem")
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: vc.Certificate().Raw})
	require.NoError(t, os.WriteFile(path, certificate, 0o600))
	return path
}

func TestTheCertificateIsVerified(t *testing.T) {
	t.Parallel()
	vc := start(t)
	authority, another := "caFile: "+writeAuthority(t, vc), "thumbprint: "+strings.Repeat("AB:", 19)+"AB"
	for trust, trusted := range map[string]bool{
		"insecureFlag: false":            false,
		"insecureFlag: true":             true,
		authority:                        true,
		another:                          false,
		"thumbprint: " + vc.Thumbprint(): true,
		"thumbprint: " + strings.ToLower(soap.ThumbprintSHA1(vc.Certificate())): true,
		another + "\n    " + authority:                                          true,
	} {
		text := strings.Replace(cloudConfig(vc), "thumbprint: "+vc.Thumbprint(), trust, 1)
		before := vc.Calls("")
		if _, err := open(t, text).List(t.Context(), scope); trusted {
			assert.NoError(t, err, trust)
		} else {
			assert.ErrorContains(t, err, "the certificate of vCenter is not trusted", trust)
			assert.Equal(t, before, vc.Calls(""), trust)
		}
	}

	// The authority has not signed for this name.
	text := strings.Replace(cloudConfig(vc), "thumbprint: "+vc.Thumbprint(), another+"\n    "+authority, 1)
	_, err := open(t, strings.Replace(text, "127.0.0.1", "localhost", 1)).List(t.Context(), scope)
	assert.ErrorContains(t, err, "is not trusted")
}

func TestThePasswordFollowsNoRedirect(t *testing.T) {
	t.Parallel()
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("it was followed")
	}))
	defer elsewhere.Close()
	vc := start(t)
	vc.Break(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		http.Redirect(w, r, elsewhere.URL, http.StatusTemporaryRedirect)
	})
	_, err := open(t, cloudConfig(vc)).List(t.Context(), scope)
	assert.ErrorContains(t, err, "the HTTP status 307")
}

func TestCredentialsInAFolder(t *testing.T) {
	t.Parallel()
	vc := start(t)
	user, password := vspheresim.User, vc.Password()
	for _, c := range []struct {
		files map[string]string
		want  string
	}{
		{files: map[string]string{"127.0.0.1.username": user + "\n", "127.0.0.1.password": password + "\r\n"}},
		{files: map[string]string{"server_x": "127.0.0.1", "username_x": user, "password_x": password}},
		{map[string]string{"lab.username": user, "lab.password": password}, "needs the keys 127.0.0.1.username and"},
		{map[string]string{"127.0.0.1.vc-session-manager-url": "x"}, "127.0.0.1.vc-session-manager-url asks for"},
		{map[string]string{"127.0.0.1.username": "-----BEGIN", "127.0.0.1.password": "x"}, "the user is a certificate"},
	} {
		folder := t.TempDir()
		for name, text := range c.files {
			require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
		}
		entry, _, _ := strings.Cut(cloudConfig(vc), "    user:")
		// The folder displaces the Secret, which could not be read here.
		global := fmt.Sprintf("global: {secretsDirectory: %s, secretName: s, secretNamespace: n}", folder)
		if _, err := open(t, entry+global).List(t.Context(), scope); c.want == "" {
			assert.NoError(t, err, c.files)
		} else {
			assert.ErrorContains(t, err, c.want)
		}
	}
	assert.Zero(t, vc.BadLogins())
}

func TestAWrongPasswordIsTriedOnce(t *testing.T) {
	t.Parallel()
	vc := start(t)
	folder := t.TempDir()
	write := func(password string) {
		require.NoError(t, os.WriteFile(filepath.Join(folder, "127.0.0.1.username"), []byte(vspheresim.User), 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(folder, "127.0.0.1.password"), []byte(password), 0o600))
	}
	write("stale")
	d := open(t, strings.Replace(cloudConfig(vc), vc.Password(), "wrong", 1)+"global: {secretsDirectory: "+folder+"}")
	var callers sync.WaitGroup
	for range 10 {
		callers.Go(func() {
			for range 10 {
				_, err := d.List(t.Context(), scope)
				assert.ErrorContains(t, err, "refused the user or the password")
			}
		})
	}
	callers.Wait()
	assert.Equal(t, 2, vc.BadLogins(), "one for the entry's own, and one for the folder's")

	write(vc.Password())
	_, err := d.List(t.Context(), scope)
	require.NoError(t, err)
	assert.Equal(t, 2, vc.BadLogins())
}

func TestAReadWithAnEndedSessionLogsInAgain(t *testing.T) {
	t.Parallel()
	vc := start(t)
	vc.Create(vspheresim.Machine{Name: "a", UUID: anID})
	vc.SetTags("dc-east", zone("a"), region("east"))
	d := open(t, cloudConfig(vc)+zoneKeys)
	before := only(t, d)

	vc.EndSessions()
	got, err := d.Get(t.Context(), before.Ref)
	require.NoError(t, err)
	assert.Equal(t, before, got)
	vc.EndSessions()
	assert.Equal(t, before, only(t, d))
	vc.EndSessions()
	for _, right := range d.(core.Checker).CheckRights(t.Context(), before) {
		assert.NoError(t, right.Err, right.Name)
	}
}

func TestRotationEndsTheOldSession(t *testing.T) {
	t.Parallel()
	vc := start(t)
	running := open(t, cloudConfig(vc))
	require.NoError(t, running.(core.Rotator).Probe(t.Context(), scope))
	vc.SetPassword("new")
	next := open(t, cloudConfig(vc))
	require.NoError(t, next.(core.Rotator).Probe(t.Context(), scope))
	running.(core.Rotator).Rotate(scope, next)
	assert.Equal(t, 1, vc.Sessions())

	vc.EndSessions()
	_, err := running.List(t.Context(), scope)
	require.NoError(t, err)
	assert.Zero(t, vc.BadLogins())
}

func TestFencingNeedsBothPrivileges(t *testing.T) {
	t.Parallel()
	vc := start(t)
	vc.Create(vspheresim.Machine{Name: "a", UUID: anID})
	d := open(t, cloudConfig(vc))
	fencer, vm, ctx := d.(core.Fencer), only(t, d), t.Context()
	assert.ErrorIs(t, fencer.PowerOff(ctx, vm), core.ErrDenied)

	vc.Grant("VirtualMachine.Interact.PowerOff")
	assert.ErrorIs(t, fencer.CheckFencing(ctx), core.ErrDenied)
	assert.ErrorIs(t, fencer.CanFence(ctx, vm), core.ErrDenied)

	vc.Grant("VirtualMachine.Interact.PowerOff", "VirtualMachine.Interact.PowerOn")
	require.NoError(t, fencer.CheckFencing(ctx))
	require.NoError(t, fencer.CanFence(ctx, vm))
	for range 2 {
		require.NoError(t, fencer.PowerOff(ctx, vm))
		assert.EqualValues(t, "poweredOff", vc.Power("a"))
	}
	for range 2 {
		require.NoError(t, fencer.PowerOn(ctx, vm))
		assert.EqualValues(t, "poweredOn", vc.Power("a"))
	}

	defer vc.Restart()()
	assert.NoError(t, fencer.CheckFencing(ctx), "an outage must not stop start-up")
}
