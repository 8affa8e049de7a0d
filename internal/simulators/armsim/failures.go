package armsim

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const anotherOperation = "RetryableErrorDueToAnotherOperation"

// failure is an error of ARM. Without a message it gets one that never repeats.
type failure struct {
	status        int
	code, message string
}

func refusal(status int, code string) *failure { return &failure{status: status, code: code} }

func invalid(code, format string, values ...any) *failure {
	return &failure{http.StatusBadRequest, code, fmt.Sprintf(format, values...)}
}

func badReference(to, from string) *failure {
	return invalid("InvalidResourceReference", "Resource %s referenced by resource %s was not found.", to, from)
}

// notSimulated refuses what ARM would carry out, so that it cannot pass unseen.
func notSimulated(what, id string) *failure {
	return invalid("NotSimulated", "The simulator does not %s: %s.", what, id)
}

func (f *failure) asError() error {
	if f == nil {
		return nil
	}
	return fmt.Errorf("%d %s: %s", f.status, f.code, f.message)
}

// Fail returns an Interceptor that gives this error.
func Fail(status int, code string) Interceptor {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { refusal(status, code).write(w) }
}

func (f *failure) write(w http.ResponseWriter) {
	if f.status == http.StatusTooManyRequests && f.code != anotherOperation {
		w.Header().Set("Retry-After", "5")
	}
	message := cmp.Or(f.message, "Request "+strconv.FormatInt(time.Now().UnixNano(), 36)+" failed.")
	reply(w, f.status, object{"error": object{"code": f.code, "message": message}})
}

// checkCount applies one of Azure's limits on the children of a resource.
func checkCount(code string, body object, collection string, most int) *failure {
	if count := len(children(body, collection)); count > most {
		return invalid(code, "Resource %s has %d %s, and the limit is %d.", text(body, "id"), count, collection, most)
	}
	return nil
}

// checkEach stops at the first item that fails.
func checkEach[T any](items []T, check func(T) *failure) *failure {
	for _, item := range items {
		if failed := check(item); failed != nil {
			return failed
		}
	}
	return nil
}

// checkChoice takes a field in any case, and stores it as ARM spells it.
func checkChoice(id string, o object, key string, choices ...string) *failure {
	for _, choice := range choices {
		if strings.EqualFold(text(o, key), choice) {
			o[key] = choice
			return nil
		}
	}
	return invalid("InvalidRequestFormat", "Cannot parse the request: %s of %s is %q.", key, id, text(o, key))
}

func checkRange(code, id string, o object, key string, least, most int) *failure {
	if value := number(o, key); value < least || value > most {
		return invalid(code, "Resource %s has invalid %s %d. It must be between %d and %d.",
			id, key, value, least, most)
	}
	return nil
}
