package limit

import (
	"crypto/sha256"
	"fmt"
)

// Pager holds one paged list to its limits. The zero value is ready for the first page.
type Pager struct {
	// seen holds digests, because a token can be as large as an answer.
	seen map[[sha256.Size]byte]bool
}

// Check is called after each page, with the token or link of the next one, which is
// empty at the end, and the number of items that the list has had so far.
func (p *Pager) Check(next string, items int) error {
	if err := CheckItems(items); err != nil || next == "" {
		return err
	}
	digest := sha256.Sum256([]byte(next))
	if p.seen[digest] {
		return Error("the list leads back to a page that it has had, and so has no end; check any proxy between")
	}
	if p.seen == nil {
		p.seen = map[[sha256.Size]byte]bool{}
	}
	p.seen[digest] = true
	if len(p.seen) >= Pages {
		return Error(fmt.Sprintf("the list has not ended after %d pages, which is the limit%s", Pages, listFix))
	}
	return nil
}
