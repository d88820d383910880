package cli

import (
	"encoding/json"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc"
)

// OutputFormat is the value of --output. It implements pflag.Value.
type OutputFormat uint8

const (
	// OutputText is the default, human-readable format.
	OutputText OutputFormat = iota
	// OutputJSON is the format for scripts.
	OutputJSON
)

// listOutputFormatNames returns the flag value of each OutputFormat, indexed by the format.
func listOutputFormatNames() []string { return []string{OutputText: "text", OutputJSON: "json"} }

// String returns the flag value that selects the format.
func (f *OutputFormat) String() string { return listOutputFormatNames()[*f] }

// Type returns the placeholder for the flag value in help.
func (f *OutputFormat) Type() string { return "text|json" }

// Set parses a flag value.
func (f *OutputFormat) Set(value string) error {
	format, err := gpualloc.ParseEnum[OutputFormat](value, listOutputFormatNames()...)
	if err != nil {
		return err
	}
	*f = format
	return nil
}

// AddOutputFlag adds --output (-o) to command.
func AddOutputFlag(command *cobra.Command) *OutputFormat {
	format := new(OutputText)
	command.Flags().VarP(format, "output", "o", "output format")
	return format
}

// PrintJSON writes value to writer as indented JSON.
func PrintJSON[T any](writer io.Writer, value T) error {
	encoder := json.NewEncoder(writer)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// isColorEnabled reports whether writer is a terminal and neither NO_COLOR nor TERM=dumb disables color.
func isColorEnabled(writer io.Writer) bool {
	file, isFile := writer.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}
