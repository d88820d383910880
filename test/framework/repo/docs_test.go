package repo_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-affinity/gpu-affinity/test/framework/repo"
)

var (
	// relativeLinkPattern captures the path and the anchor of a Markdown link without a URL scheme.
	relativeLinkPattern = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	headingPattern      = regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuationPattern  = regexp.MustCompile(`[^\w -]`)
)

func readFile(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

// listAnchors returns the anchors that GitHub generates for the headings of a page.
func listAnchors(page string) []string {
	var anchors []string
	for _, match := range headingPattern.FindAllStringSubmatch(page, -1) {
		words := punctuationPattern.ReplaceAllString(strings.ToLower(match[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

func TestManualLinksResolve(t *testing.T) {
	root, err := repo.FindRoot()
	require.NoError(t, err)
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		pages, err := filepath.Glob(filepath.Join(root, pattern))
		require.NoError(t, err)
		require.NotEmpty(t, pages)
		for _, page := range pages {
			t.Run(filepath.Base(page), func(t *testing.T) {
				for _, match := range relativeLinkPattern.FindAllStringSubmatch(readFile(t, page), -1) {
					target := page
					if match[1] != "" {
						target = filepath.Join(filepath.Dir(page), match[1])
					}
					_, err := os.Stat(target)
					if assert.NoError(t, err) && match[2] != "" {
						assert.Contains(t, listAnchors(readFile(t, target)), match[2], "link %s", match[0])
					}
				}
			})
		}
	}
}
