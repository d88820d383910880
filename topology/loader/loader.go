// Package loader loads the machine description that the --machine flag specifies.
package loader

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
	"github.com/gpu-affinity/gpu-affinity/topology/smi"
)

const maxInputBytes = 1 << 20

// jsonObjectPattern matches a complete or truncated JSON object that starts on a
// line of its own. Surrounding text, such as a code fence or shell prompts, is excluded.
var jsonObjectPattern = regexp.MustCompile(`(?ms)^\s*\{(?:.*\}|.*)`)

// Load returns the machine that source specifies: a preset name, a file path, an inline description,
// or "-" for stdin. A description is a saved machine in JSON or the output of `nvidia-smi topo -m`.
func Load(source string, stdin io.Reader) (*topology.Machine, error) {
	trimmedSource := strings.TrimSpace(source)
	if machine := presets.NewMachine(strings.ToLower(trimmedSource)); machine != nil {
		return machine, nil
	}
	if source == "-" {
		return readMachine("standard input", stdin)
	}
	if strings.Contains(trimmedSource, "\n") || strings.HasPrefix(trimmedSource, "{") {
		return readMachine("--machine", strings.NewReader(source))
	}
	file, err := os.Open(source)
	if errors.Is(err, fs.ErrNotExist) {
		presetNames := strings.Join(presets.ListNames(), ", ")
		return nil, fmt.Errorf("%q is neither a file nor a built-in machine (%s)", source, presetNames)
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readMachine(source, file)
}

// readMachine parses a description in UTF-8, or in UTF-16 with a byte order mark. Errors identify it as sourceName.
func readMachine(sourceName string, reader io.Reader) (*topology.Machine, error) {
	data, err := io.ReadAll(io.LimitReader(reader, maxInputBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxInputBytes {
		return nil, fmt.Errorf("%s: input exceeds the limit of 1 MiB", sourceName)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", sourceName, err)
	}
	machine, err := parseMachine(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", sourceName, err)
	}
	return machine, nil
}

func parseMachine(text string) (*topology.Machine, error) {
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("input is empty")
	}
	span := jsonObjectPattern.FindStringIndex(text)
	// Log lines around nvidia-smi output can contain unrelated JSON. An object that is
	// not at the start of text is parsed as a saved machine only if text has a "links" key.
	if span == nil || (span[0] > 0 && !strings.Contains(text, `"links"`)) {
		return smi.Parse(text)
	}
	return parseJSON(text, span[0], span[1])
}

// parseJSON decodes the saved machine in text[start:end]. Line numbers in errors are relative to text.
func parseJSON(text string, start, end int) (*topology.Machine, error) {
	var machine *topology.Machine
	err := json.Unmarshal([]byte(text[start:end]), &machine)
	if syntaxErr, ok := errors.AsType[*json.SyntaxError](err); ok {
		lineNumber := 1 + strings.Count(text[:start+int(syntaxErr.Offset)], "\n")
		return nil, fmt.Errorf("line %d: %w", lineNumber, err)
	}
	if typeErr, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, fmt.Errorf("%q cannot be a JSON %s: expected the output of `gpu-affinity show -o json`",
			findLastKey(typeErr.Field), typeErr.Value)
	}
	if err != nil {
		return nil, err
	}
	return machine, nil
}

// findLastKey returns the last object key of a JSON field path, skipping array
// indexes: "links" for "links.0.1".
func findLastKey(fieldPath string) string {
	parent, element, found := strings.CutLast(fieldPath, ".")
	if !found {
		return fieldPath
	}
	if _, err := strconv.Atoi(element); err == nil {
		return findLastKey(parent)
	}
	return element
}
