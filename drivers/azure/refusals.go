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

// accountOf returns the zero value if no answer came, or one that is not ARM's.
func accountOf(err error) armError {
	var body struct{ Error armError }
	if response, ok := errors.AsType[*azcore.ResponseError](err); ok {
		payload, _ := runtime.Payload(response.RawResponse)
		_ = json.Unmarshal(payload, &body)
	}
	return body.Error
}

var transientCodes = []string{
	"AnotherOperationInProgress", "Canceled", "CanceledAndSupersededDueToAnotherOperation",
	"OperationPreempted", "ReferencedResourceNotProvisioned",
}

// isTransient reports whether the failure says nothing about what was written.
func (e armError) isTransient() bool {
	return strings.HasPrefix(e.Code, "RetryableError") || slices.Contains(transientCodes, e.Code) ||
		slices.ContainsFunc(e.Details, armError.isTransient)
}

// isWorthRepeating reports whether a write failed only because of another write, or inside ARM.
// A busy resource answers 429, but that has nothing to do with a quota.
func isWorthRepeating(err error) bool {
	_, code := answerOf(err)
	failedInsideARM := failedAfterAccept(err) && strings.HasPrefix(code, "Internal")
	return isStale(err) || accountOf(err).isTransient() || failedInsideARM
}

func isStale(err error) bool { return hasStatus(err, http.StatusPreconditionFailed) }

func isDenied(err error) bool { return hasStatus(err, http.StatusForbidden) }

// failedAfterAccept reports whether ARM accepted a write, and its operation then failed.
// ARM tells of that in an answer of 200.
func failedAfterAccept(err error) bool { return hasStatus(err, http.StatusOK) }

// isRefusal reports whether ARM objects to a value in a write, so that a write without it may pass.
func isRefusal(err error) bool {
	status, code := answerOf(err)
	isInvalid := failedAfterAccept(err) || status == http.StatusBadRequest || status == http.StatusConflict
	isDisallowed := code == "LinkedAuthorizationFailed" || code == "RequestDisallowedByPolicy"
	return (isInvalid || isDisallowed) && !isWorthRepeating(err)
}

// withResource names the resource or collection that a failure is about, and the fix.
func withResource(id string, err error) error {
	if err == nil {
		return nil
	}
	place, _, _ := strings.Cut(id, "/providers/")
	subject := fmt.Sprintf("%s in %q", cmp.Or(belowProvider(id), "the zones"), lastPart(place))

	cause := explain(err).Error()
	if _, code := answerOf(err); plainCode.MatchString(code) {
		switch {
		case isDenied(err) && code != "RequestDisallowedByPolicy":
			cause = "permission denied (403 " + code + "); " +
				"`hyperccm check` names the actions that the identity's role lacks"
		case isRefusal(err), isWorthRepeating(err):
			// Only ARM can say which value it objects to, or what is in the way.
			account := accountOf(err)
			for _, detail := range account.Details {
				account.Message += " " + detail.Message
			}
			cause = fmt.Sprintf("Azure refused the change (%s): %.600q", code, account.Message)
		}
	}
	return transport.Error{Message: subject + ": " + cause, Causes: []error{err}}
}
