package reload

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/component-base/metrics/testutil"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

type settings struct {
	Server    string `yaml:"server" doc:"The place."`
	Token     string `yaml:"token" live:"yes" secret:"always" doc:"A credential."`
	TokenFile string `yaml:"tokenFile" live:"yes" doc:"A file with a credential."`
}

// driver works with any token but "wrong". The token "late" works only once the platform has learnt of it.
type driver struct {
	core.Driver
	lateFrom time.Time

	mu    sync.Mutex
	token string
}

func (*driver) Scopes() []core.Scope { return []core.Scope{"s"} }

func (d *driver) Probe(context.Context, core.Scope) error {
	if d.token == "wrong" || d.token == "late" && time.Now().Before(d.lateFrom) {
		return errors.New("refused")
	}
	return nil
}

func (d *driver) Rotate(_ core.Scope, from core.Driver) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.token = from.(*driver).token
}

func open(dir string) (cloudconfig.Opened, error) {
	openDriver := func(file *cloudconfig.File, _ core.Instrument) (core.Backend, error) {
		s, nodes := settings{}, core.DefaultNodeSettings()
		err := cloudconfig.Decode(file, &s, &nodes)
		file.Claim("server", s.Server)
		if s.TokenFile != "" {
			token, _ := file.ReadNamed(filepath.Join(dir, s.TokenFile))
			s.Token = string(token)
		}
		return core.Backend{Driver: &driver{token: s.Token, lateFrom: time.Now().Add(time.Minute)}, Nodes: nodes}, err
	}
	opener := cloudconfig.Opener{
		Drivers:    cloudconfig.Drivers{"test": {Open: openDriver}},
		Provider:   "test",
		Instrument: func(string) core.Instrument { return nil },
	}
	sources := cloudconfig.Sources{}
	text, _ := sources.ReadRegular(filepath.Join(dir, "config"))
	return opener.Open("config", text, sources)
}

func TestWhatAnEditPutsInForce(t *testing.T) {
	const inline, inFile = "{server: a, token: old}", "{server: a, tokenFile: token}"
	type files = map[string]string
	for name, c := range map[string]struct {
		start string
		// The edits are made ten seconds apart.
		edits      []files
		wantToken  string
		wantReason string
	}{
		"a new token":                  {inline, []files{{"config": "{server: a, token: new}"}}, "new", ""},
		"a new token in its file":      {inFile, []files{{"token": "new"}}, "new", ""},
		"a token that works late":      {inline, []files{{"config": "{server: a, token: late}"}}, "late", ""},
		"a wrong token":                {inline, []files{{"config": "{server: a, token: wrong}"}}, "old", unproven},
		"a wrong token, mended":        {inFile, []files{{"token": "wrong"}, {"token": "new"}}, "new", ""},
		"a late token, replaced":       {inFile, []files{{"token": "late"}, {"token": "new"}}, "new", ""},
		"a broken file":                {inline, []files{{"config": "{"}}, "old", invalid},
		"a broken file, mended":        {inline, []files{{"config": "{"}, {"config": inline}}, "old", ""},
		"a token beside a broken file": {inFile, []files{{"config": "{"}, {"token": "new"}}, "new", invalid},
		"the token of another server":  {inline, []files{{"config": "{server: b, token: new}"}}, "old", needsRestart},
		"a setting beside a token": {
			inline, []files{{"config": "{server: a, token: new, nodes: {delete: false}}"}}, "new", needsRestart,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				notInForce.Reset()
				dir := t.TempDir()
				write := func(edit files) {
					for name, text := range edit {
						require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
					}
				}
				write(files{"config": c.start, "token": "old"})
				running, err := open(dir)
				require.NoError(t, err)
				reopen := func() (cloudconfig.Opened, error) { return open(dir) }
				go Run(t.Context(), running, func() bool { return false }, reopen)
				for _, edit := range c.edits {
					synctest.Wait()
					write(edit)
					time.Sleep(10 * time.Second)
				}
				time.Sleep(5 * time.Minute)
				synctest.Wait()

				assert.Equal(t, c.wantToken, running.Backends[0].Driver.(*driver).token)
				for _, reason := range []string{invalid, unproven, needsRestart} {
					value, err := testutil.GetGaugeMetricValue(notInForce.WithLabelValues(reason))
					require.NoError(t, err)
					assert.Equal(t, reason == c.wantReason, value > 0, reason)
				}
			})
		})
	}
}
