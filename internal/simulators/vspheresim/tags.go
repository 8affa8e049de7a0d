package vspheresim

import (
	"context"

	"github.com/vmware/govmomi/vapi/tags"
)

// Tag is one tag of a category. With no Name, it stands for the category.
type Tag struct{ Category, Name string }

// SetTags replaces the tags of a VM or a place.
func (v *VCenter) SetTags(name string, wanted ...Tag) {
	ctx, ref := context.Background(), v.Reference(name)
	v.changing.Lock()
	defer v.changing.Unlock()
	for _, id := range must(v.tags.ListAttachedTags(ctx, ref)) {
		check(v.tags.DetachTag(ctx, id, ref))
	}
	for _, tag := range wanted {
		category := Tag{Category: tag.Category}
		if v.tagIDs[category] == "" {
			v.tagIDs[category] = must(v.tags.CreateCategory(ctx, &tags.Category{Name: tag.Category}))
		}
		if v.tagIDs[tag] == "" {
			v.tagIDs[tag] = must(v.tags.CreateTag(ctx, &tags.Tag{Name: tag.Name, CategoryID: v.tagIDs[category]}))
		}
		check(v.tags.AttachTag(ctx, v.tagIDs[tag], ref))
	}
}
