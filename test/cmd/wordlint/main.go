// Command wordlint rejects the project's retired terms in identifiers, comments,
// messages, manifests and docs. Its arguments are Git pathspecs; the default is every file.
package main

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

var (
	// wordPattern splits camelCase and snake_case: "freeGPUsOf" has "free", "GPUs" and "Of".
	wordPattern = regexp.MustCompile(`[A-Z]?[a-z]+|[A-Z]{2,}s\b|[A-Z]+`)
	// acronymEnd matches where an acronym is followed by a capitalized word, as in "NVMLDriver".
	acronymEnd = regexp.MustCompile(`([A-Z])([A-Z][a-z]{2})`)
)

// finding is one use of a retired term.
type finding struct {
	lineNumber        int
	term, replacement string
}

func main() {
	log.SetFlags(0)
	paths, err := listFiles(os.Args[1:])
	if err != nil {
		log.Fatal(err)
	}
	rules := listRules()
	findingCount := 0
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue // deleted, but still in the index
		}
		if err != nil {
			log.Fatal(err)
		}
		// Line 0 is the file's own name.
		for _, f := range findRetiredTerms(path+"\n"+string(content), rules) {
			fmt.Printf("%s:%d: retired term %q: use %s\n", path, f.lineNumber, f.term, f.replacement)
			findingCount++
		}
	}
	if findingCount > 0 {
		log.Fatalf("found %d retired terms", findingCount)
	}
}

// listFiles returns the files under pathspecs that Git does not ignore, except golden files,
// module files and the files that list the retired terms.
func listFiles(pathspecs []string) ([]string, error) {
	excluded := []string{":!*/testdata/*", ":!*go.mod", ":!*go.sum", ":!*/wordlint/*", ":!.golangci.yaml"}
	args := slices.Concat([]string{"ls-files", "-z", "-co", "--exclude-standard", "--"}, pathspecs, excluded)
	command := exec.Command("git", args...)
	command.Stderr = os.Stderr
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("git ls-files: %w", err)
	}
	return strings.FieldsFunc(string(output), func(r rune) bool { return r == 0 }), nil
}

// findRetiredTerms returns the retired terms in text, with line numbers that start at 0.
func findRetiredTerms(text string, rules []rule) []finding {
	var findings []finding
	for lineNumber, line := range strings.Split(text, "\n") {
		line = releasedNames.ReplaceAllString(line, " ")
		line = acronymEnd.ReplaceAllString(line, "$1 $2")
		words := strings.ToLower(strings.Join(wordPattern.FindAllString(line, -1), " "))
		for _, r := range rules {
			if term := r.pattern.FindString(words); term != "" {
				findings = append(findings, finding{lineNumber, term, r.replacement})
			}
		}
	}
	return findings
}
