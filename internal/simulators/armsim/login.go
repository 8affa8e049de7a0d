package armsim

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Audience is what a token for ARM must be asked for.
const Audience = "https://management.sim.invalid/"

func (c *Cloud) addLogins(mux *http.ServeMux) {
	mux.HandleFunc("GET /metadata/endpoints", func(w http.ResponseWriter, _ *http.Request) {
		describe := func(name, url string) object {
			authentication := object{"loginEndpoint": url + "/", "audiences": []string{Audience}}
			return object{"name": name, "resourceManager": url + "/", "authentication": authentication}
		}
		reply(w, http.StatusOK, []object{describe("OtherCloud", "https://127.0.0.1:1"), describe(Name, c.URL())})
	})
	mux.HandleFunc("GET /{tenant}/v2.0/.well-known/openid-configuration", func(w http.ResponseWriter, r *http.Request) {
		if r.PathValue("tenant") != Tenant {
			reply(w, http.StatusBadRequest, object{
				"error": "invalid_tenant", "error_description": "AADSTS90002: Tenant not found.",
			})
			return
		}
		base := c.URL() + "/" + Tenant
		reply(w, http.StatusOK, object{
			"issuer":                 base + "/v2.0",
			"authorization_endpoint": base + "/oauth2/v2.0/authorize",
			"token_endpoint":         base + "/oauth2/v2.0/token",
		})
	})
	mux.HandleFunc("POST /"+Tenant+"/oauth2/v2.0/token", func(w http.ResponseWriter, r *http.Request) {
		assertion := r.PostFormValue("client_assertion")
		var secret string
		c.locked(func() { secret = c.secret })
		hasSecret := secret != "" && r.PostFormValue("client_secret") == secret
		proven := hasSecret || assertion == FederatedToken || carriesChain(assertion)
		isForARM := strings.Contains(r.PostFormValue("scope"), Audience)
		if !proven || !isForARM || r.PostFormValue("client_id") != ClientID {
			reply(w, http.StatusUnauthorized, object{
				"error":             "invalid_client",
				"error_description": "AADSTS7000215: Invalid client secret. Trace ID: " + rand.Text(),
			})
			return
		}
		reply(w, http.StatusOK, object{"access_token": c.issue(), "token_type": "Bearer", "expires_in": 3599})
	})
	mux.HandleFunc("GET /identity/token", func(w http.ResponseWriter, r *http.Request) {
		isForARM := strings.HasPrefix(Audience, r.FormValue("resource"))
		if !isForARM || r.Header.Get("X-IDENTITY-HEADER") != IdentityHeader {
			reply(w, http.StatusUnauthorized, object{"message": "wrong header or resource"})
			return
		}
		// The SDK keeps one cache of these tokens for the whole process. It does not reuse one that is
		// about to expire, so a token from this Cloud is never shown to the next one.
		expires := time.Now().Add(4 * time.Minute)
		reply(w, http.StatusOK, object{
			"access_token": c.issue(), "token_type": "Bearer", "expires_on": strconv.FormatInt(expires.Unix(), 10),
		})
	})
}

// SetSecret replaces the client secret, and revokes the tokens issued so far.
func (c *Cloud) SetSecret(secret string) {
	c.locked(func() {
		c.secret = secret
		clear(c.tokens)
	})
}

// carriesChain accepts any certificate, as long as its chain is sent.
func carriesChain(jwt string) bool {
	encoded, _, _ := strings.Cut(jwt, ".")
	text, _ := base64.RawURLEncoding.DecodeString(encoded)
	var header struct{ X5C []string }
	return json.Unmarshal(text, &header) == nil && len(header.X5C) > 0
}

func (c *Cloud) issue() string {
	token := "sim-access-token-" + rand.Text()
	c.locked(func() { c.tokens[token] = true })
	return token
}
