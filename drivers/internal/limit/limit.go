// Package limit bounds what a platform or a guest can make hyperccm read. docs/limits.md states each limit.
package limit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

const (
	// Answer is the most bytes of one answer from a platform.
	Answer = 64 << 20
	// GuestAnswer is the most bytes of one answer from a guest.
	GuestAnswer = 2 << 20
	// Items is the most items of one list.
	Items = 100_000
	// Pages is the most pages of one list.
	Pages = 1000
	// SourceRanges is the most source ranges of one Service.
	SourceRanges = 1000
)

// Error is an input past its limit. Its message holds nothing of that input.
type Error string

func (e Error) Error() string { return string(e) }

// NonRetriable tells Azure's SDK not to try again.
func (Error) NonRetriable() {}

// Exceeded reports whether an error comes from one of the limits.
func Exceeded(err error) bool {
	_, exceeded := errors.AsType[Error](err)
	return exceeded
}

// Bodies refuses each answer that is larger than bytesFor allows. Zero is no limit, as for a watch.
func Bodies(next http.RoundTripper, bytesFor func(*http.Request) int64) http.RoundTripper {
	return limited{next, bytesFor}
}

type limited struct {
	next     http.RoundTripper
	bytesFor func(*http.Request) int64
}

func (l limited) WrappedRoundTripper() http.RoundTripper { return l.next }

func (l limited) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := l.next.RoundTrip(request)
	most := l.bytesFor(request)
	if err != nil || most == 0 {
		return response, err
	}
	defer response.Body.Close()
	if response.ContentLength > most {
		return nil, tooLarge(fmt.Sprintf("%.1f", float64(response.ContentLength)/(1<<20)), most)
	}
	// The body is read here, as some callers would hide an error in reading it. They all read the whole of it anyway.
	body, err := io.ReadAll(io.LimitReader(response.Body, most+1))
	if err != nil {
		return nil, err
	} else if int64(len(body)) > most {
		return nil, tooLarge(fmt.Sprint("more than ", most>>20), most)
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

func tooLarge(mebibytes string, most int64) Error {
	return Error(fmt.Sprintf("the answer has %s MiB, and the limit is %d MiB; "+
		"check what sends it, and any proxy between", mebibytes, most>>20))
}

const listFix = "; check any proxy between, or let the credentials see less"

// CheckItems is called with the number of items that a list has had so far.
func CheckItems(items int) error {
	if items > Items {
		return Error(fmt.Sprintf("the list has more than %d items, which is the limit%s", Items, listFix))
	}
	return nil
}

// List is a JSON array whose items are counted as they are decoded, because
// three bytes of input can take hundreds in memory. It stays nil for null.
type List[T any] []T

// UnmarshalJSON implements json.Unmarshaler.
func (l *List[T]) UnmarshalJSON(data []byte) error {
	if !bytes.HasPrefix(data, []byte("[")) || bytes.Count(data, []byte(",")) < Items {
		return json.Unmarshal(data, (*[]T)(l))
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	_, err := decoder.Token()
	for *l = (List[T]{}); err == nil && decoder.More(); {
		var item T
		err = decoder.Decode(&item)
		if err == nil {
			*l = append(*l, item)
			err = CheckItems(len(*l))
		}
	}
	return err
}
