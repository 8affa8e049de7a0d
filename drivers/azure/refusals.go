package azure

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/hyperccm/hyperccm/drivers/internal/transport"
)

// armError is ARM's own account of a failure. For an operation, the cause may be in the details only.
type armError struct {
	Code, Message string
	Details       []armError
}

func accountOf(response *azcore.ResponseError) armError {
	var body struct{ Error armError }
	payload, _ := runtime.Payload(response.RawResponse)
	_ = json.Unmarshal(payload, &body) // An answer that is not ARM's has no account.
	return body.Error
}

// isTransient fits the failures that say nothing about what was written.
func (e armError) isTransient() bool {
	return strings.HasPrefix(e.Code, "RetryableError") || slices.ContainsFunc(e.Details, armError.isTransient) || slices.Contains([]string{
		"AnotherOperationInProgress", "Canceled", "CanceledAndSupersededDueToAnotherOperation", "OperationPreempted", "ReferencedResourceNotProvisioned",
	}, e.Code)
}

// isWorthRepeating reports whether a write failed only because of another, or inside ARM. A busy
// resource answers 429, but that has nothing to do with a quota.
func isWorthRepeating(err error) bool {
	response, ok := errors.AsType[*azcore.ResponseError](err)
	return ok && (isStale(err) || accountOf(response).isTransient() || failedAfterAccept(err) && strings.HasPrefix(response.ErrorCode, "Internal"))
}

func isStale(err error) bool {
	response, ok := errors.AsType[*azcore.ResponseError](err)
	return ok && response.StatusCode == http.StatusPreconditionFailed
}

// failedAfterAccept reports whether ARM accepted a write, and its operation then failed. That comes in an answer of 200.
func failedAfterAccept(err error) bool {
	response, ok := errors.AsType[*azcore.ResponseError](err)
	return ok && response.StatusCode == http.StatusOK
}

// isRefusal reports whether ARM objects to something in a write, so that another may pass.
func isRefusal(err error) bool {
	response, ok := errors.AsType[*azcore.ResponseError](err)
	return ok && !isWorthRepeating(err) && (failedAfterAccept(err) || response.StatusCode == http.StatusBadRequest || response.StatusCode == http.StatusConflict ||
		response.ErrorCode == "LinkedAuthorizationFailed" || response.ErrorCode == "RequestDisallowedByPolicy")
}

func isDenied(err error) bool {
	response, ok := errors.AsType[*azcore.ResponseError](err)
	return ok && response.StatusCode == http.StatusForbidden
}

// withResource names the resource or collection that a failure is about, and the fix.
func withResource(id string, err error) error {
	if err == nil {
		return nil
	}
	place, _, _ := strings.Cut(id, "/providers/")
	subject := fmt.Sprintf("%s in %q", cmp.Or(belowProvider(id), "the zones"), place[strings.LastIndex(place, "/")+1:])

	cause := explain(err).Error()
	if response, ok := errors.AsType[*azcore.ResponseError](err); ok && plainCode.MatchString(response.ErrorCode) {
		switch {
		case response.StatusCode == http.StatusForbidden && response.ErrorCode != "RequestDisallowedByPolicy":
			cause = fmt.Sprintf("permission denied (403 %s); `hyperccm check` names the actions that the identity's role lacks", response.ErrorCode)
		case isRefusal(err), isWorthRepeating(err):
			// Only ARM can say which value it objects to, or what is in the way.
			account := accountOf(response)
			for _, detail := range account.Details {
				account.Message += " " + detail.Message
			}
			cause = fmt.Sprintf("Azure refused the change (%s): %.600q", response.ErrorCode, account.Message)
		}
	}
	return transport.Error{Message: subject + ": " + cause, Causes: []error{err}}
}
