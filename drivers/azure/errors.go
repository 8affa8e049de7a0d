package azure

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/transport"
)

const groupNotFound = "ResourceGroupNotFound"

var (
	plainCode = regexp.MustCompile(`^[A-Za-z]{1,64}$`)
	loginCode = regexp.MustCompile(`AADSTS\d{1,10}`)
)

// plainError is an error that is worded for operators already, so explain passes it on as it is.
type plainError string

func (e plainError) Error() string { return string(e) }

// NonRetriable tells the SDK not to try again.
func (plainError) NonRetriable() {}

// explain words an error for operators, with its cause and the fix. The SDK's own errors hold
// whole responses, with request IDs that differ each time. It returns nil for nil.
func explain(err error) error {
	if err == nil {
		return nil
	}
	if plain, ok := errors.AsType[plainError](err); ok {
		return plain
	}
	response, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		return transport.Explain(err, transport.Words{
			Server: "Azure", Address: "`cloud` and the network", Trust: "give its authority in SSL_CERT_FILE",
		})
	}

	status, causes := fmt.Sprint(response.StatusCode), []error{err}
	if plainCode.MatchString(response.ErrorCode) {
		status += " " + response.ErrorCode
	}
	var format string
	switch {
	case isThrottled(err) && isAboutOneResource(err):
		return errResourceThrottled
	case isThrottled(err):
		return errThrottled
	case response.ErrorCode == "SubscriptionNotFound":
		format = "the subscription is not found (%s); check subscriptionId, and that it belongs to the tenant"
	case response.ErrorCode == groupNotFound:
		format = "the resource group is not found (%s); check resourceGroup"
	case response.StatusCode == http.StatusUnauthorized:
		format = "Azure refused the token (%s); check that tenantId is the subscription's tenant"
	case response.StatusCode == http.StatusForbidden:
		format = "permission denied (%s); " +
			"give the identity a role that reads VMs, scale sets, NICs and public IPs in this group"
		causes = append(causes, core.ErrDenied)
	case response.ErrorCode == "NoRegisteredProviderFound", response.ErrorCode == "InvalidApiVersionParameter":
		format = "this cloud lacks the API version (%s); set computeAPIVersion and networkAPIVersion"
	default:
		format = "Azure failed (%s); check its status"
	}
	return transport.Error{Message: fmt.Sprintf(format, status), Causes: causes}
}

// answerOf returns the status and the error code of ARM's answer. Both are zero if no answer came.
func answerOf(err error) (status int, code string) {
	if response, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return response.StatusCode, response.ErrorCode
	}
	return 0, ""
}

func hasStatus(err error, wanted int) bool {
	status, _ := answerOf(err)
	return status == wanted
}

// hasCode reports whether ARM answered 404 with one of the codes. A 404 alone may
// come from a proxy, or be about the subscription.
func hasCode(err error, codes ...string) bool {
	status, code := answerOf(err)
	return status == http.StatusNotFound && slices.Contains(codes, code)
}

func provesAbsent(err error) bool {
	return hasCode(err, "ResourceNotFound", "NotFound", "ParentResourceNotFound", groupNotFound)
}

// explainedCredential words the failures of a login, of which only the code is safe to repeat.
type explainedCredential struct{ azcore.TokenCredential }

func (c explainedCredential) GetToken(
	ctx context.Context, options policy.TokenRequestOptions,
) (azcore.AccessToken, error) {
	token, err := c.TokenCredential.GetToken(core.AsRead(ctx), options)
	if err == nil {
		return token, nil
	}
	const suspects = "tenantId, aadClientId, and the secret, certificate or identity"
	if refusal, ok := errors.AsType[*azidentity.AuthenticationFailedError](err); ok && refusal.RawResponse != nil {
		return token, plainError(fmt.Sprintf("the login was refused (%d %s); check %s",
			refusal.RawResponse.StatusCode, loginCode.FindString(err.Error()), suspects))
	}
	return token, plainError("no token could be had; check that the login endpoint is reachable and trusted, " +
		"that any token file is a regular file, and " + suspects)
}
